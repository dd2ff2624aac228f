"""Checks on the paths that we read, and atomic writes."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from platformdirs import user_cache_path

from sopr.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block ends without an error."""
    check_output(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sopr-") as folder:
        scratch = Path(folder, path.name)
        yield scratch
        scratch.replace(path)


def check_file(path: Path, expected: str, limit: int) -> None:
    """Refuse a path that is missing, is not a plain file, is empty or is over `limit` bytes."""
    if not path.is_file():
        found = "a folder" if path.is_dir() else "no such file"
        raise InputError(f"{path}: expected {expected}, found {found}.")
    if not (size := path.stat().st_size):
        raise InputError(f"{path}: expected {expected}, found an empty file.")
    check_size(path, size, limit)


def check_size(source: object, size: int, limit: int) -> None:
    """Refuse contents of more than `limit` bytes."""
    if size > limit:
        raise InputError(
            f"{source}: expected at most {limit / 2**20:,.0f} MiB of contents, "
            f"found {size / 2**20:,.0f} MiB."
        )


def check_unpacked(source: object, archive: ZipFile, limit: int) -> None:
    """Refuse a zip that would unpack to more than `limit` bytes."""
    check_size(source, sum(member.file_size for member in archive.infolist()), limit)


def check_output(path: Path, inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuse, before long work starts, a file that cannot be written or that is also an input."""
    if path.is_dir():
        raise InputError(f"{path}: expected a file to write, found a folder.")
    if any(name and Path(name).resolve() == path.resolve() for name in inputs):
        raise InputError(f"{path}: expected a file to write, found one of this command's inputs.")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{path}: cannot be written, as {parent} is not a writable folder.")


def cache_folder() -> Path:
    """Where downloaded and recorded logs are kept: `SOPR_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("SOPR_CACHE") or user_cache_path("sopr"))


def sha256(path: Path) -> str:
    """The hash of a file's contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*parts: object) -> str:
    """A short key for `parts`, in which a path stands for the contents of its file."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            part = sha256(part)
        elif isinstance(part, bytes):
            part = hashlib.sha256(part).hexdigest()
        total.update(repr((part,)).encode())
    return total.hexdigest()[:20]
