"""Independent jobs spread over the machine's cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from joblib import Parallel, cpu_count, delayed, parallel_config

from sopr.progress import track


def spread[T, R](job: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
    """Yield `job(item)` for each item in order, from one single-threaded process a core."""
    with parallel_config("loky", inner_max_num_threads=1):
        workers = Parallel(min(cpu_count(), len(items)), return_as="generator")
        results = workers(delayed(job)(item) for item in items)
    return track(results, description, len(items))


def threaded[T, R](job: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`job(item)` for each item, with one thread a core and no threads inside PyTorch's kernels.

    For many small kernels this beats splitting each, above all on a busy machine, where every
    split kernel waits for its slowest thread. The results do not depend on the number of cores.
    """
    cores = torch.get_num_threads()
    if cores == 1 or len(items) == 1:
        return [job(item) for item in items]
    pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
    try:
        return list(pool.map(job, items))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
