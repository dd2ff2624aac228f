"""Stable-Baselines3 and sb3-contrib zips, rebuilt from their JSON and weights alone."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch

from sopr.errors import InputError
from sopr.files import check_unpacked
from sopr.policies.distributions import Box
from sopr.policies.layers import (
    ACTIVATIONS,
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
from sopr.policies.pickles import MAX_POLICY_BYTES, load_tensors
from sopr.policies.vecnormalize import find_statistics, read_statistics

type Data = Mapping[str, Any]

_FLATTEN = "<class 'stable_baselines3.common.torch_layers.FlattenExtractor'>"
_FAMILIES = {
    "stable_baselines3.common.policies": "actor-critic",
    "stable_baselines3.sac.policies": "sac",
    "stable_baselines3.td3.policies": "td3",
    "stable_baselines3.dqn.policies": "dqn",
    "sb3_contrib.tqc.policies": "tqc",
    "sb3_contrib.crossq.policies": "crossq",
    "sb3_contrib.qrdqn.policies": "qrdqn",
    "sb3_contrib.ars.policies": "ars",
}


class UnsupportedError(ValueError):
    """A network that its file does not describe fully."""


def load_sb3(path: Path) -> NetworkPolicy:
    """Read a zip, and the `VecNormalize` statistics that belong to it."""
    with ZipFile(path) as archive:
        check_unpacked(path, archive, MAX_POLICY_BYTES)
        data = json.loads(archive.read("data"))
        weights = load_tensors(archive.read("policy.pth"), path)
    try:
        policy = rebuild(data, weights)
    except UnsupportedError as error:
        raise InputError(
            f"{path}: expected a standard MlpPolicy, found {error}, which cannot be rebuilt "
            "exactly. Export it to ONNX, or wrap it in a function and pass package.module:name."
        ) from error
    # Off-policy algorithms store this observation with or without statistics.
    telling = policy.origin["algorithm"] in ("actor-critic", "ars") and data.get("num_timesteps")
    used = data.get("_last_original_obs") is not None if telling else None
    statistics = find_statistics(path, used)
    layers = (
        read_statistics(statistics, policy.signature.observation_size or 0) if statistics else []
    )
    if not layers:
        return policy
    origin = {**policy.origin, "normalisation": f"VecNormalize, from {statistics}"}
    return replace(policy, body=[*layers, *policy.body], origin=origin)


def rebuild(data: Data, weights: Weights) -> NetworkPolicy:
    """The actor that a zip's `data` and its policy's state dict describe."""
    module = data["policy_class"].get("__module__", "")
    if module not in _FAMILIES:
        raise UnsupportedError(f"a policy class from {module or 'elsewhere'}")
    family, options = _FAMILIES[module], data.get("policy_kwargs") or {}
    extractor = options.get("features_extractor_class", _FLATTEN)
    if extractor != _FLATTEN or any("features_extractor" in k for k in weights):
        raise UnsupportedError("a custom features extractor")
    if _kind(data["observation_space"]) not in ("Box", "Discrete"):
        raise UnsupportedError(f"{_kind(data['observation_space'])} observations")
    seen = data["observation_space"]
    if seen.get("dtype") == "uint8" and len(seen.get("_shape") or seen.get("shape") or ()) == 3:
        raise UnsupportedError("image observations")
    space = data["action_space"]
    if _kind(space) not in ("Box", "Discrete") or int(space.get("start", 0)):
        raise UnsupportedError(f"{_kind(space)} actions that are not one vector or 0, 1, 2, …")
    activation = _activation(options, "tanh" if family == "actor-critic" else "relu")

    def stack(prefix: str) -> list[Layer]:
        layers = []
        for name in numbered(weights, prefix):
            if f"{name}.ra_mean" in weights:
                moments = (weights[f"{name}.{k}"] for k in ("ra_mean", "ra_var", "scale", "bias"))
                mean, var, scale, shift = moments
                eps = options.get("batch_norm_eps", 0.001)
                layers.append(batch_norm(mean, var, scale, shift, eps))
            else:
                layers += [linear(weights, name), activation]
        return layers

    spread: list[Layer] = []
    squash = True
    match family:
        case "actor-critic":
            body = stack("mlp_extractor.shared_net") + stack("mlp_extractor.policy_net")
            head = [linear(weights, "action_net")]
            squash = bool(options.get("squash_output"))
            if "log_std" in weights:
                spread = _spread(weights["log_std"], head[0], options)
        case "sac" | "tqc" | "crossq":
            body = stack("actor.latent_pi")
            if "actor.mu.0.weight" in weights:
                bound = options.get("clip_mean", 2.0)
                head = [linear(weights, "actor.mu.0"), clip(-bound, bound)]
            else:
                head = [linear(weights, "actor.mu")]
            if "actor.log_std" in weights:
                spread = _spread(weights["actor.log_std"], head[0], options)
            else:
                spread = [linear(weights, "actor.log_std"), clip(-20, 2)]
        case "ars" if "action_net.weight" in weights:
            body, head, squash = [], [linear(weights, "action_net")], False
        case _:
            prefix = {"td3": "actor.mu", "dqn": "q_net.q_net", "ars": "action_net"}
            *body, last, _ = stack(prefix.get(family, "quantile_net.quantile_net"))
            head = [mean_over(last, (-1, int(space["n"])), 0) if family == "qrdqn" else last]
            if family == "ars":
                # Only ARSPolicy defines `forward`; its linear subclass does not squash by default.
                squash = options.get("squash_output", "forward" in data["policy_class"])

    if _kind(data["observation_space"]) == "Discrete":
        if int(data["observation_space"].get("start", 0)):
            raise UnsupportedError("discrete observations that do not start at 0")
        body = [Layer("one_hot", (torch.arange(int(data["observation_space"]["n"])),)), *body]
    box = None
    if _kind(space) == "Box":
        box = Box(_bound(space["low"]), _bound(space["high"]), squash)
    softmax = box is None and family == "actor-critic"
    origin = {"format": "stable-baselines3", "algorithm": family}
    return NetworkPolicy(body, head, box, spread, softmax, origin)


def _kind(space: Data) -> str:
    return str(space[":type:"]).rpartition(".")[2].rstrip("'>")


def _bound(text: str) -> torch.Tensor:
    return torch.tensor([float(number) for number in re.findall(r"[^\s\[\],]+", text)])


def _activation(options: Data, default: str) -> Layer:
    if "activation_fn" not in options:
        return Layer(default)
    match = re.fullmatch(r"<class 'torch\.nn\.modules\.\w+\.(\w+)'>", options["activation_fn"])
    if not match or match[1].lower() not in ACTIVATIONS:
        raise UnsupportedError(f"the activation {options['activation_fn']}")
    return Layer(match[1].lower())


def _spread(log_std: torch.Tensor, mean: Layer, options: Data) -> list[Layer]:
    """A constant log standard deviation, or gSDE's, whose variance is features² · std²."""
    actions, features = mean.tensors[0].shape
    if log_std.ndim == 1:
        return [constant(log_std, features)]
    if options.get("sde_net_arch") is not None:
        return []  # the noise came from a second network; the mean does not depend on it
    std = log_std.exp()
    if options.get("use_expln"):
        std = torch.where(log_std > 0, (log_std + 1e-6).log1p() + 1, std)
    variance = (std.square().expand(features, actions).T, torch.full((actions,), 1e-6))
    return [Layer("square"), Layer("linear", variance), Layer("half_log")]
