"""A benchmark's config."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from sopr.experiments.recipes import RECIPES
from sopr.policies.labels import MIN_LABELS
from sopr.settings import Several


@dataclass(frozen=True)
class TaskSettings:
    """One `[[bench.tasks]]` table: a task for each log, number of steps and number of labels.

    Paths are relative to the config.
    """

    env: str | None = None
    """A Gymnasium id. It is needed to record a recipe, and to label a folder of candidates."""
    group: str = ""
    """Tasks of one group are averaged together."""
    logs: Several[str] = RECIPES
    """Recipes, log files, Minari ids or D4RL names."""
    steps: Several[PositiveInt] = (200_000,)
    """Steps in a log that is recorded by a recipe."""
    labels: str | None = None
    """A CSV of labelled policies, in training order if they record a recipe. Unset: our zoo."""
    labelled: Several[Annotated[int, Field(ge=MIN_LABELS)]] | None = None
    """How many of the labelled policies a method is given, drawn by the seed. Unset: all."""
    candidates: dict[str, str | tuple[str, ...]] = field(default_factory=dict)
    """Each test set's name, and its CSV of true returns, or files, folders and patterns of policies
    to label in `env`. With our zoo, `"held-out"`, `"offline"` and `"validation"` name our sets."""
    optional: tuple[str, ...] = ()
    """Test sets that are left out, with a note, if their files are not on this machine."""


@dataclass(frozen=True)
class BenchSettings:
    """The `[bench]` table."""

    tasks: tuple[dict[str, Any], ...] = ()
    """See `[[bench.tasks]]`."""
    methods: Several[str] = (
        *("auto", "sopr-t", "sopr-mlp", "fqe", "wpdis", "dr", "model", "dualdice"),
        *("random", "closeness", "kernel"),
    )
    """Methods, the controls `random`, `closeness` and `kernel`, and `auto` with `no-labels`,
    `no-support` or `no-estimator`."""
    seeds: Annotated[int, Field(gt=0, le=1000)] = 3
    """Runs of each method on each task, with seeds from `seed` up."""
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Further methods under names of your own: each a `method`, and tables of its settings."""
