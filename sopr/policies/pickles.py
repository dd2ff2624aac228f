"""Reading pickles as data. No name in a file is ever imported or called.

Each allowed name becomes a `Record`, which only notes what it was given. Arrays are then rebuilt
from those notes, so not even NumPy's own constructors see a file's arguments.
"""

import io
import pickle
import pickletools
import re
from collections import OrderedDict
from typing import IO, Any, Self
from zipfile import ZipFile

import numpy as np
import torch

from sopr.errors import InputError
from sopr.files import check_unpacked
from sopr.policies.layers import Weights

MAX_POLICY_BYTES = 2**31
_MAX_MEMO = 2**22
_ALLOWED = re.compile(
    r"numpy\.(dtype|ndarray)|numpy\._?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer)"
    r"|numpy\.random\..*|_codecs\.encode|(gym|gymnasium)\.(spaces|utils\.seeding)\..*"
    r"|stable_baselines3\.common\.(vec_env\..*|running_mean_std\.RunningMeanStd)"
    r"|torch\.[A-Za-z]+Storage|torch\._utils\._rebuild_tensor_v2"
)
_STORAGES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8"}


class Record:
    """What a pickle asked to build: the name, the arguments and the state."""

    name = ""
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __new__(cls, *arguments: Any) -> Self:
        record = super().__new__(cls)
        record.arguments = arguments
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def __init__(self, file: IO[bytes], source: object) -> None:
        super().__init__(file, encoding="latin1")
        self.source = source

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if not _ALLOWED.fullmatch(f"{module}.{name}"):
            raise InputError(
                f"{self.source}: expected only arrays and numbers, found a pickle that would run "
                f"{module}.{name}. Nothing was run."
            )
        return type("Record", (Record,), {"name": name})

    def persistent_load(self, pid: Any) -> Any:
        return pid


def unpickle(file: IO[bytes], source: object) -> Any:
    """The next pickle in `file`, as built-in values and `Record`s."""
    start = file.tell()
    # A dry run: the unpickler allocates whatever a length or a memo index asks for.
    for opcode, argument, _ in pickletools.genops(file):
        if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > _MAX_MEMO:
            raise ValueError("its pickle is damaged")
    end = file.tell()
    file.seek(start)
    return _Reader(io.BytesIO(file.read(end - start)), source).load()


def to_bytes(value: Any) -> bytes:
    """Bytes, in any of the forms that pickle's protocols give them."""
    if isinstance(value, Record) and value.name == "encode":
        value = value.arguments[0]
    return value.encode("latin1") if isinstance(value, str) else bytes(memoryview(value))


def to_array(value: Any) -> np.ndarray:
    """The array or number that `value` records."""
    if isinstance(value, int | float):
        return np.asarray(value)
    match value:
        case Record(name="_reconstruct", state=(_, shape, dtype, fortran, data)):
            order = "F" if fortran else "C"
        case Record(name="_frombuffer", arguments=(data, dtype, shape, order)):
            pass
        case Record(name="scalar", arguments=(dtype, data)):
            shape, order = (), "C"
        case _:
            raise ValueError("it holds something else where an array should be")
    if not re.fullmatch(r"[biuf]\d", code := dtype.arguments[0]):
        raise ValueError(f"it holds an array of {code}, not of numbers")
    flat = np.frombuffer(to_bytes(data), dtype.state[1] + code)
    return flat.reshape(shape, order="F" if order == "F" else "C").astype(code)


def load_tensors(data: bytes, source: object) -> Any:
    """What `torch.save` wrote, on the CPU."""
    file = io.BytesIO(data)
    if not data.startswith(b"PK"):
        return _legacy_state(file, source)
    with ZipFile(file) as archive:
        check_unpacked(source, archive, MAX_POLICY_BYTES)
    file.seek(0)
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{source}: expected only tensors, found a pickle that would run code. Nothing was run."
        ) from error


def _legacy_state(file: IO[bytes], source: object) -> Weights:
    """A state dict from before PyTorch 1.6, which `weights_only=True` refuses.

    The file is five pickles (magic number, version, system, the object, the storages' keys), and
    then each storage as its length and its bytes.
    """
    *_, state, keys = (unpickle(file, source) for _ in range(5))
    storages = {record.arguments[0][2]: record.arguments[0][1] for record in state.values()}
    flat = {}
    for key in keys:
        dtype = np.dtype(_STORAGES[storages[key].name.removesuffix("Storage")])
        length = int.from_bytes(file.read(8), "little")
        flat[key] = torch.tensor(np.frombuffer(file.read(length * dtype.itemsize), dtype, length))
    tensors = {}
    for name, record in state.items():
        storage, offset, shape, strides = record.arguments[:4]
        tensors[name] = flat[storage[2]].as_strided(shape, strides, offset)
        if tensors[name].numel() > len(flat[storage[2]]):
            raise ValueError(f"{name} is larger than its storage")
    return tensors
