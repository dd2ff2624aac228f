"""ONNX graphs: the way in for any other framework."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from sopr.errors import InputError, reading
from sopr.policies.protocol import Distribution, Signature

_DTYPES = {"tensor(double)": np.float64, "tensor(float16)": np.float16, "tensor(int64)": np.int64}
_ACTION_OUTPUTS = (
    "deterministic_continuous_actions",
    "deterministic_discrete_actions",
    "action",
    "actions",
)


class _Graph:
    """A session that takes any number of rows, whatever batch size the graph was fixed at."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.path = path
        self.session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = self.session.get_inputs()
        names = [output.name for output in self.session.get_outputs()]
        index = next((names.index(name) for name in _ACTION_OUTPUTS if name in names), 0)
        self.output = self.session.get_outputs()[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Graph, (self.path,)

    def __call__(self, observations: np.ndarray, **others: np.ndarray) -> np.ndarray:
        feed: dict[str, np.ndarray] = {
            spec.name: others.get(spec.name, observations).astype(
                _DTYPES.get(spec.type, np.float32)
            )
            for spec in self.inputs
        }
        rows, shape = len(observations), self.inputs[0].shape
        with reading(self.path, "a graph that runs on these observations"):
            if len(shape) == 1:  # one observation at a time, with no batch axis
                singles = [self._run({k: v[row] for k, v in feed.items()}) for row in range(rows)]
                return np.stack(singles)
            size = shape[0] if isinstance(shape[0], int) else rows
            batches = np.resize(np.arange(rows), (-(-rows // size), size))
            results = [self._run({k: v[batch] for k, v in feed.items()}) for batch in batches]
            return np.concatenate([result.reshape(size, -1) for result in results])[:rows]

    def _run(self, feed: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.asarray(self.session.run([self.output.name], feed)[0])


def _width(spec: Any) -> int | None:
    return spec.shape[-1] if spec.shape and isinstance(spec.shape[-1], int) else None


@dataclass(frozen=True)
class _Sampler:
    policy: OnnxPolicy
    observations: np.ndarray

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_normal((len(self.observations), self.policy.noise_size))
        return self.policy.graph(self.observations, noise=noise)

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        assert self.policy.density is not None
        return self.policy.density(self.observations, actions=actions).ravel()


@dataclass(frozen=True)
class OnnxPolicy:
    """A graph from observations to actions, and the graph of its density if DOPE gave one."""

    graph: _Graph
    noise_size: int
    density: _Graph | None

    @property
    def signature(self) -> Signature:
        """Its sizes. A float output may be an action or a score for each action."""
        if "int" in self.graph.output.type:
            return Signature(_width(self.graph.inputs[0]), discrete=True)
        shape = self.graph.output.shape
        width = _width(self.graph.output) if len(shape) == len(self.graph.inputs[0].shape) else None
        return Signature(_width(self.graph.inputs[0]), width)

    @property
    def facts(self) -> Mapping[str, Any]:
        """Which output is taken for the action."""
        return {
            "format": "onnx",
            "output": self.graph.output.name,
            "normalisation": None,
            "stochastic": self.density is not None,
        }

    def act(self, observations: np.ndarray) -> np.ndarray:
        """The graph's output at zero noise."""
        actions = self.graph(observations, noise=np.zeros((len(observations), self.noise_size)))
        return (
            actions.ravel() if self.signature.discrete and actions.size == len(actions) else actions
        )

    def distribution(self, observations: np.ndarray) -> Distribution | None:
        """Sampling and density, where both graphs are there."""
        return None if self.density is None else _Sampler(self, observations)


def load_onnx(path: Path) -> OnnxPolicy:
    """Open a graph whose inputs are the observations and, optionally, `noise`."""
    graph = _Graph(path)
    names = [spec.name for spec in graph.inputs]
    if path.name.endswith(".log_prob.onnx"):
        raise InputError(f"{path}: expected a policy, found its density. Pass its .sampler.onnx.")
    if names[1:] not in ([], ["noise"]) or not names or len(graph.inputs[0].shape) not in (1, 2):
        raise InputError(
            f"{path}: expected a vector of observations (and optionally noise) as input, found: "
            f"{', '.join(f'{spec.name} {spec.shape}' for spec in graph.inputs)}. "
            "Wrap it in a function and pass package.module:name."
        )
    noise_size = _width(graph.inputs[1]) or 0 if names[1:] else 0
    beside = path.with_name(path.name.removesuffix(".sampler.onnx") + ".log_prob.onnx")
    with reading(beside, "an ONNX graph"):
        density = _Graph(beside) if noise_size and beside.is_file() else None
    policy = OnnxPolicy(graph, noise_size, density)
    if size := policy.signature.observation_size:
        probe = np.random.default_rng(0).standard_normal((64, size))
        if not np.array_equal(policy.act(probe), policy.act(probe), equal_nan=True):
            raise InputError(
                f"{path}: expected deterministic actions, found a graph that samples them. "
                "Export it with deterministic=True."
            )
    return policy
