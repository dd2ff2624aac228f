"""Our own policy format: safetensors, with the architecture and a version in its metadata."""

import json
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save

from sopr.errors import InputError
from sopr.files import atomic
from sopr.policies.distributions import Box
from sopr.policies.layers import Layer
from sopr.policies.network import NetworkPolicy

VERSION = 1
_KEY = "sopr.policy"
_PARTS = ("body", "head", "spread")


def save_policy(policy: NetworkPolicy, path: str | Path) -> None:
    """Write `policy`; the same policy always gives the same bytes."""
    parts = {part: getattr(policy, part) for part in _PARTS}
    tensors = {
        f"{part}.{index}.{place}": tensor
        for part, layers in parts.items()
        for index, layer in enumerate(layers)
        for place, tensor in enumerate(layer.tensors)
    }
    if policy.box is not None:
        tensors |= {"low": policy.box.low, "high": policy.box.high}
    header = {
        "version": VERSION,
        **{part: [(x.operation, len(x.tensors)) for x in layers] for part, layers in parts.items()},
        "squash": policy.box and policy.box.squash,
        "softmax": policy.softmax,
        "origin": dict(policy.origin),
    }
    with atomic(Path(path)) as scratch:
        unshared = {name: tensor.contiguous().clone() for name, tensor in tensors.items()}
        scratch.write_bytes(save(unshared, {_KEY: json.dumps(header)}))


def load_native(path: Path) -> NetworkPolicy:
    """Read a file that `save_policy` wrote."""
    with safe_open(path, "pt") as file:
        if _KEY not in (metadata := file.metadata() or {}):
            raise InputError(
                f"{path}: expected a sopr policy, found weights with no architecture. "
                "Export the network to ONNX, or pass it as package.module:name."
            )
        header = json.loads(metadata[_KEY])
        if header["version"] != VERSION:
            raise InputError(
                f"{path}: expected policy format {VERSION}, found {header['version']}. "
                "Upgrade sopr."
            )
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    body, head, spread = (
        [
            Layer(operation, tuple(tensors[f"{part}.{index}.{place}"] for place in range(count)))
            for index, (operation, count) in enumerate(header[part])
        ]
        for part in _PARTS
    )
    box = Box(tensors["low"], tensors["high"], header["squash"]) if "low" in tensors else None
    origin = {**header["origin"], "format": "sopr"}
    return NetworkPolicy(body, head, box, spread, header["softmax"], origin)
