"""Independent jobs spread over the machine's cores."""

from collections.abc import Callable, Iterator, Sequence

from joblib import Parallel, cpu_count, delayed, parallel_config

from sopr.progress import track


def spread[T, R](job: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
    """Yield `job(item)` for each item in order, from one single-threaded process a core."""
    with parallel_config("loky", inner_max_num_threads=1):
        workers = Parallel(min(cpu_count(), len(items)), return_as="generator")
        results = workers(delayed(job)(item) for item in items)
    return track(results, description, len(items))
