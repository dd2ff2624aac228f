"""Independent jobs spread over the machine's cores, or over a Ray cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from loky import cpu_count, get_reusable_executor

from sopr.progress import track

_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}


@dataclass(frozen=True)
class Workers:
    """Processes that each run one job at a time."""

    count: int
    submit: Callable[[Callable[[Any], Any], Any], Future[Any]]


joined: ContextVar[Workers | None] = ContextVar("joined", default=None)
"""A cluster's workers, which `spread` uses in place of this machine's."""


def spread[T, R](
    job: Callable[[T], R], items: Iterable[T], description: str, count: int
) -> Iterator[R]:
    """Yield `job(item)` for each of `count` items in order, from single-threaded processes.

    A job may run on another machine, so it takes and gives values, and touches no file. Items are
    made only as workers come free, and while the earlier ones run.
    """
    workers = joined.get()
    if workers is None and min(cores := cpu_count(), count) > 1:
        workers = Workers(cores, get_reusable_executor(cores, env=_ONE_THREAD, timeout=300).submit)
    results = map(job, items) if workers is None else _in_order(job, items, workers)
    return track(results, description, count)


def _in_order[T, R](job: Callable[[T], R], items: Iterable[T], workers: Workers) -> Iterator[R]:
    queue: deque[Future[R]] = deque()
    running: set[Future[R]] = set()
    try:
        for item in items:
            queue.append(future := workers.submit(job, item))
            running.add(future)
            if len(running) > workers.count:
                running = wait(running, return_when=FIRST_COMPLETED).not_done
            while queue and queue[0].done():
                yield queue.popleft().result()
        while queue:
            yield queue.popleft().result()
    finally:
        for future in queue:
            future.cancel()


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
