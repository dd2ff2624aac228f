"""Time and peak memory, each job in a fresh process."""

import re
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path


def fastest(job, repeats=3):
    """The shortest of some runs, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def gigabytes(field="VmHWM"):
    """This process's peak resident memory, or with `VmRSS` its present one. Linux only."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-9


def _measured(job, arguments):
    return job(*arguments), gigabytes()


def apart(job, *arguments):
    """The result of `job` in a process of its own, and that process's peak memory in GB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, job, arguments).result()
