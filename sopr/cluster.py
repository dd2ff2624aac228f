"""Running `spread`'s jobs on an existing Ray cluster."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from socket import create_connection
from typing import Any
from urllib.parse import urlsplit

from sopr.errors import InputError, reading
from sopr.parallel import Workers, joined


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Within this block, jobs go to the cluster whose head is at `address`, if one is given.

    A job whose worker or node dies is run again.
    """
    if address is None:
        yield
        return
    # Under `uv run`, Ray would otherwise upload the whole working folder to the cluster.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    try:
        import ray
    except ModuleNotFoundError as error:
        raise InputError(
            '--ray needs the ray extra. In sopr\'s checkout, run: uv pip install ".[ray]"'
        ) from error
    with reading(f"--ray {address}", "the HOST:PORT of a Ray cluster's head"):
        # Ray itself would wait for minutes for a head that is not there.
        head = urlsplit(f"//{address}")
        create_connection((head.hostname, head.port or 0), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    run: Any = ray.remote(num_cpus=1, max_retries=10)(lambda job, item: job(item))
    cores = int(ray.cluster_resources().get("CPU", 1))
    try:
        with joined.set(Workers(cores, lambda job, item: run.remote(job, item).future())):
            yield
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    finally:
        ray.shutdown()
