"""The one shape of every method: fit on a `Problem`, then score any number of candidates."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, Protocol

import numpy as np
import torch
from pydantic import Field, PositiveInt

from sopr.errors import InputError
from sopr.logs.log import Log
from sopr.policies.bound import BoundPolicy
from sopr.policies.labels import Labels
from sopr.settings import Tables, parse

MAX_HORIZON = 10_000_000
LEVEL = 0.9
"""The coverage that every interval aims for."""

FLAGS = {
    "few-labels": "too few labels to say much about any candidate",
    "unlike-labelled": "acts unlike every labelled policy, so its score is an extrapolation",
    "unsupported": "is far from both the log and the labelled policies, so little is known of it",
    "low-ess": "a handful of episodes carry nearly all the weight",
    "unseen-actions": "often takes actions that the log did not take in such states",
    "left-range": "its simulated episodes leave the range of the logged states",
    "out-of-range": "the estimate is outside the returns that the logged rewards allow",
    "unsettled": "the estimate was still moving when training ended",
    "diverged": "training diverged",
    "degenerate-weights": "the importance weights vanished or exploded",
    "broke-down": "the estimate means nothing, so it has no rank",
}


@dataclass(frozen=True)
class Options:
    """The settings that stand outside any table."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The same seed gives the same result."""
    gamma: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The discount in a return, Σ γᵗ rₜ."""
    horizon: Annotated[PositiveInt, Field(le=MAX_HORIZON)] | None = None
    """The steps in a return. Unset, it is the log's longest episode, or the task's time limit."""
    device: str = "auto"
    """A PyTorch device; `auto` is a CUDA GPU if there is one."""

    @cached_property
    def torch_device(self) -> torch.device:
        """The device, once it is known to work."""
        if self.device == "auto":
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        try:
            torch.zeros(1, device=self.device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(
                f"--device: expected cpu or a GPU that this machine has, found {self.device!r}."
            ) from error
        return torch.device(self.device)


@dataclass(frozen=True, eq=False)
class Problem:
    """All that a method may learn from."""

    log: Log
    options: Options = field(default_factory=Options)
    tables: Tables = field(default_factory=dict)
    policies: Sequence[BoundPolicy] = ()
    labels: Labels | None = None
    intervals: bool = True
    work: dict[str, tuple[Hashable, Any]] = field(default_factory=dict)

    @cached_property
    def horizon(self) -> int:
        """The steps in a return."""
        return self.options.horizon or int(self.log.lengths.max())

    def settings[T](self, kind: type[T], table: str) -> T:
        """The settings in `table`."""
        values = self.tables.get(table, {})
        return self.shared(f"[{table}]", lambda: parse(kind, values, table), repr(values))

    def shared[T](self, name: str, compute: Callable[[], T], key: Hashable = None) -> T:
        """Work that several methods need, done once. Only the latest `key`'s result is kept."""
        if name not in self.work or self.work[name][0] != key:
            self.work[name] = key, compute()
        result: T = self.work[name][1]
        return result


@dataclass(frozen=True, eq=False)
class Score:
    """What a method says of one candidate.

    Attributes:
        score: higher is better.
        value: the return, where the method gives one.
        interval: a 90% interval for the return.
        draws: plausible scores, paired across candidates, for each one's chance of being best.
        flags: keys of `FLAGS`.
        details: diagnostics, such as the effective sample size.
    """

    score: float
    value: float | None = None
    interval: tuple[float, float] | None = None
    draws: np.ndarray | None = None
    flags: tuple[str, ...] = ()
    details: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Scores:
    """One `Score` for each candidate in order, with what a reader must know about them all.

    `gamma` is the discount that the method used inside, if it used one.
    """

    each: Sequence[Score]
    notes: Sequence[str] = ()
    gamma: float | None = None


class Scorer(Protocol):
    """A fitted method."""

    def score(self, candidates: Sequence[BoundPolicy]) -> Scores:
        """Score the candidates."""

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Plain data and arrays from which `Method.restore` makes it again."""

    @property
    def notes(self) -> Sequence[str]:
        """What a reader must know about the fit."""

    @property
    def held_out(self) -> np.ndarray:
        """(2, policy): what it predicted for labelled policies without their labels, and those."""

    @property
    def curves(self) -> Mapping[str, Sequence[tuple[int, float]]]:
        """Training curves by name, as (step, value)."""


@dataclass(frozen=True)
class Method:
    """A way to rank, the settings tables that it reads, and what it does with labels."""

    fit: Callable[[Problem], Scorer]
    restore: Callable[[Mapping[str, Any], Mapping[str, np.ndarray], Options], Scorer]
    tables: Mapping[str, type]
    labels: Literal["ignored", "used", "needed"] = "ignored"


def flagged(**conditions: object) -> tuple[str, ...]:
    """The flags whose condition holds, written with underscores for hyphens."""
    return tuple(name.replace("_", "-") for name, holds in conditions.items() if holds)
