"""D4RL's locomotion files by name, downloaded once into the cache."""

import os
import re
from pathlib import Path
from urllib.request import urlopen

import h5py

from sopr.errors import InputError, reading
from sopr.files import atomic, cache_folder, check_size
from sopr.logs.checks import MAX_BYTES
from sopr.progress import progress

D4RL_URL = "https://rail.eecs.berkeley.edu/datasets/offline_rl/gym_mujoco_v2"
D4RL_NAME = re.compile(
    r"(hopper|halfcheetah|walker2d|ant)"
    r"-(random|medium|expert|medium-replay|medium-expert|full-replay)-v2",
    re.IGNORECASE,
)


def fetch_d4rl(name: str) -> Path:
    """The cached file for a name like `hopper-medium-v2`. `SOPR_D4RL_URL` names a mirror."""
    filename = name.lower().removesuffix("-v2").replace("-", "_") + "-v2.hdf5"
    path = cache_folder() / "d4rl" / filename
    if path.is_file():
        return path
    url = f"{os.environ.get('SOPR_D4RL_URL', D4RL_URL).rstrip('/')}/{filename}"
    with reading(url, "a whole D4RL file"), atomic(path) as scratch:
        with urlopen(url, timeout=60) as response, scratch.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with progress(f"Downloading {filename}", size) as advance:
                while block := response.read(2**20):
                    advance(file.write(block))
                    check_size(url, file.tell(), MAX_BYTES)
            if file.tell() < size:
                raise InputError(f"{url}: expected {size:,} bytes, received {file.tell():,}.")
        # D4RL publishes no checksums, but HDF5 records its own length and checks it on opening.
        h5py.File(scratch, "r").close()
    return path
