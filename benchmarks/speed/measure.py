"""Time and peak memory, each job in a fresh process."""

import gc
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch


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


def spent(job):
    """The result of `job`, its seconds, and the GB by which it raised this process's memory."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")
    before, start = gigabytes("VmRSS"), time.perf_counter()
    result = job()
    return result, time.perf_counter() - start, gigabytes() - before


def command(*arguments, status=0):
    """A `sopr` command's seconds and peak GB. Linux counts at least this process's memory."""
    start = time.perf_counter()
    line = [sys.executable, "-m", "sopr", *map(str, arguments)]
    child = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    errors, (_, code, usage) = child.stderr.read(), os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(code) == status, errors
    return time.perf_counter() - start, usage.ru_maxrss * 1024e-9


def peak_gflops():
    """The best single-precision rate of PyTorch's two ways to multiply large matrices."""
    a = torch.randn(2048, 2048)
    image = a[None, :, None].permute(0, 3, 1, 2)
    ways = (lambda: a @ a, lambda: torch.conv2d(image, a[..., None, None]))
    return 2 * 2048**3 / min(fastest(way, 5) for way in ways) / 1e9
