"""The DOPE benchmark's policies: a pickled dictionary of arrays."""

import io
from itertools import count, takewhile
from pathlib import Path

import torch

from sopr.errors import InputError
from sopr.policies.distributions import Box
from sopr.policies.layers import ACTIVATIONS, Layer, clip, linear
from sopr.policies.network import NetworkPolicy
from sopr.policies.pickles import to_array, unpickle


def load_dope(path: Path) -> NetworkPolicy:
    """Read an actor with layers `fc0`, `fc1`, …, `last_fc` and `last_fc_log_std`."""
    stored = unpickle(io.BytesIO(path.read_bytes()), path)
    if not isinstance(stored, dict) or "last_fc/weight" not in stored:
        found = getattr(stored, "name", type(stored).__name__)
        raise InputError(f"{path}: expected a DOPE policy with last_fc/weight, found a {found}.")
    activation = stored.get("nonlinearity", "relu")
    output = stored.get("output_distribution", "tanh_gaussian")
    if activation not in ACTIVATIONS or output not in ("tanh_gaussian", "gaussian"):
        raise InputError(
            f"{path}: expected a Gaussian or tanh-Gaussian actor with a standard activation, "
            f"found {output} with {activation}."
        )
    weights = {
        k.replace("/", "."): torch.tensor(to_array(v)) for k, v in stored.items() if "/" in k
    }
    hidden = takewhile(lambda name: f"{name}.weight" in weights, (f"fc{i}" for i in count()))
    squash = output == "tanh_gaussian"
    bound = torch.tensor(1.0 if squash else torch.inf)
    has_spread = "last_fc_log_std.weight" in weights
    return NetworkPolicy(
        [layer for name in hidden for layer in (linear(weights, name), Layer(activation))],
        [linear(weights, "last_fc")],
        Box(-bound, bound, squash),
        [linear(weights, "last_fc_log_std"), clip(-20, 2)] if has_spread else [],
        origin={"format": "dope"},
    )
