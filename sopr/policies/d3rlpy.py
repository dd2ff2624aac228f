"""d3rlpy's `.d3` files: a pickle of a JSON config and the networks' weights."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from sopr.errors import InputError
from sopr.policies.distributions import Box
from sopr.policies.layers import (
    Layer,
    Weights,
    batch_norm,
    clip,
    constant,
    linear,
    mean_over,
    numbered,
)
from sopr.policies.network import NetworkPolicy
from sopr.policies.pickles import load_tensors, to_bytes, unpickle

type Config = Mapping[str, Any]

_ACTIVATIONS = {"swish": "silu", "none": "identity"}
_GREEDY = ("dqn", "double_dqn", "discrete_cql", "nfq")
_CATEGORICAL = ("discrete_bc", "discrete_sac")
_DETERMINISTIC = ("bc", "ddpg", "td3", "td3_plus_bc", "rebrac", "prdc")
_SQUASHED = ("sac", "cql", "cal_ql")
# These add noise after the tanh, with one log standard deviation kept within these bounds.
_CLIPPED = {"awac": (-6.0, 0.0), "iql": (-5.0, 2.0)}


def _refuse(path: Path, found: str) -> InputError:
    return InputError(
        f"{path}: expected a d3rlpy policy that is one feed-forward actor, found {found}, which "
        "cannot be rebuilt exactly. Export it with save_policy('policy.onnx') and pass that."
    )


def load_d3rlpy(path: Path) -> NetworkPolicy:
    """Read the network behind `predict`, with its observation and action scalers."""
    stored = unpickle(io.BytesIO(path.read_bytes()), path)
    described = json.loads(stored["config"])
    algorithm, config = described["config"]["type"], described["config"]["params"]
    if algorithm not in (*_GREEDY, *_CATEGORICAL, *_DETERMINISTIC, *_SQUASHED, *_CLIPPED):
        raise _refuse(path, f"the algorithm {algorithm}")
    shape = described["observation_shape"]
    if len(shape) != 1 or not isinstance(shape[0], int):
        raise _refuse(path, f"observations of shape {shape}")
    modules = load_tensors(to_bytes(stored["torch"]), path)
    encoder = config.get("actor_encoder_factory") or config["encoder_factory"]
    scaler = _observation_scaler(config["observation_scaler"], path)
    origin = {
        "format": "d3rlpy",
        "algorithm": algorithm,
        "normalisation": f"{config['observation_scaler']['type']} scaler" if scaler else None,
    }
    if algorithm in _GREEDY:
        *body, values = _mean_q(modules["q_funcs"], config, described["action_size"], path)
        return NetworkPolicy([*scaler, *body], [values], None, origin=origin)

    weights = modules["imitator" if algorithm in ("bc", "discrete_bc") else "policy"]
    body = [*scaler, *_encoder(weights, "_encoder._layers", encoder, path)]
    head = [linear(weights, "_fc" if "_fc.weight" in weights else "_mu")]
    if algorithm in _CATEGORICAL:
        return NetworkPolicy(body, head, None, softmax=True, origin=origin)

    low, high = torch.tensor(-1.0), torch.tensor(1.0)
    match config["action_scaler"]:
        case {"type": "min_max", "params": bounds}:
            low, high = (torch.tensor(bounds[key]).float() for key in ("minimum", "maximum"))
        case {"type": other} if other != "none":
            raise _refuse(path, f"the action scaler {other}")
    spread = []
    if algorithm in _SQUASHED:
        spread = [linear(weights, "_logstd"), clip(-20, 2)]
    elif algorithm in _CLIPPED:
        least, most = _CLIPPED[algorithm]
        log_std = least + weights["_logstd"].sigmoid() * (most - least) + ((high - low) / 2).log()
        spread = [constant(log_std, head[0].tensors[0].shape[1])]
        head += [Layer("tanh"), Layer("affine", ((high - low) / 2, (high + low) / 2))]
    box = Box(low, high, squash=algorithm not in _CLIPPED)
    return NetworkPolicy(body, head, box, spread, origin=origin)


def _observation_scaler(scaler: Config, path: Path) -> list[Layer]:
    values = {
        k: torch.tensor(v).float()
        for k, v in scaler["params"].items()
        if k != "observation_scalers"
    }
    match scaler["type"]:
        case "none":
            return []
        case "standard":
            return [Layer("standardise", (values["mean"], values["std"] + values["eps"]))]
        case "min_max":
            low, high = values["minimum"], values["maximum"]
            return [Layer("standardise", ((high + low) / 2, (high - low) / 2))]
    raise _refuse(path, f"the observation scaler {scaler['type']}")


def _encoder(weights: Weights, prefix: str, factory: Config, path: Path) -> list[Layer]:
    options = factory["params"]
    if factory["type"] not in ("default", "vector") or options.get("use_dense"):
        raise _refuse(path, f"a {factory['type']} encoder of its own kind")
    names = numbered(weights, prefix)
    last = [name for name in names if weights[f"{name}.weight"].ndim == 2][-1]
    layers = []
    for name in names:
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if weight.ndim == 2:
            activation = options["activation"]
            if name == last:
                activation = options.get("last_activation") or activation
                activation = "none" if options.get("exclude_last_activation") else activation
            layers += [linear(weights, name), Layer(_ACTIVATIONS.get(activation, activation))]
        elif f"{name}.running_mean" in weights:
            mean, var = weights[f"{name}.running_mean"], weights[f"{name}.running_var"]
            layers.append(batch_norm(mean, var, weight, bias, 1e-5))
        else:
            layers.append(Layer("layer_norm", (weight, bias)))
    return layers


def _mean_q(weights: Weights, config: Config, actions: int, path: Path) -> list[Layer]:
    """One network whose outputs are the mean of the critics' Q-values: the critics side by side."""
    if config["q_func_factory"]["type"] not in ("mean", "qr"):
        raise _refuse(path, f"a Q-function of type {config['q_func_factory']['type']}")
    critics = [
        [
            *_encoder(weights, f"{index}._encoder._layers", config["encoder_factory"], path),
            mean_over(linear(weights, f"{index}._fc"), (actions, -1), 1),
        ]
        for index in sorted({key.split(".")[0] for key in weights})
    ]
    if len(critics) == 1:
        return critics[0]
    joined: list[Layer] = []
    for layers in zip(*critics, strict=True):
        operation = layers[0].operation
        if operation in ("layer_norm", "geglu"):
            raise _refuse(path, f"several critics with {operation}")
        parts = zip(*(layer.tensors for layer in layers), strict=True)
        tensors = (
            torch.block_diag(*p) if joined and p[0].ndim == 2 else torch.cat(p) for p in parts
        )
        joined.append(Layer(operation, tuple(tensors)))
    return [*joined[:-1], mean_over(joined[-1], (-1, actions), 0)]
