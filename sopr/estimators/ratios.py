"""From a log and a candidate to importance weights, and what those weights say of themselves."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from pydantic import PositiveFloat

from sopr.estimators.behaviour import action_box, behaviour_of
from sopr.estimators.bootstrap import MIN_EPISODES, from_episodes
from sopr.estimators.counts import is_tabular, logged_policy, table_of
from sopr.estimators.returns import out_of_range
from sopr.estimators.weights import Ragged, Weights
from sopr.method import Problem, Score, flagged
from sopr.policies.bound import BoundPolicy, in_chunks
from sopr.policies.distributions import Box, Gaussian

# Exact for every practical purpose, yet where no episode follows a candidate all the way, the
# weighted estimators fall back on those that leave it least often.
_EXACT_FLOOR = -30.0
_PROBES = 100_000


@dataclass(frozen=True)
class ImportanceSettings:
    """The `[importance]` table, for the importance sampling and doubly robust methods."""

    clip: tuple[float, float] = (-6.0, 2.0)
    """Bounds on a step's log ratio, unless actions are discrete and the propensities exact."""
    bandwidth: PositiveFloat = 0.5
    """A deterministic continuous candidate's Gaussian kernel, in logged deviations."""

    def __post_init__(self) -> None:
        if not self.clip[0] <= 0 <= self.clip[1]:
            raise ValueError(f"expected clip to be [below 0, above 0], found {list(self.clip)}")


@dataclass(frozen=True, eq=False)
class Weighed:
    """A candidate's weights.

    Attributes:
        unseen: the share of its actions that the log hardly takes.
        faithful: false with a kernel or a cloned network, whose bias no bootstrap would show.
    """

    weights: Weights
    unseen: float
    faithful: bool


@dataclass(frozen=True, eq=False)
class Ratios:
    """The steps within the horizon, and each one's log ρ for any candidate."""

    problem: Problem

    @cached_property
    def settings(self) -> ImportanceSettings:
        """Its settings."""
        return self.problem.settings(ImportanceSettings, "importance")

    @cached_property
    def ragged(self) -> Ragged:
        """The episodes, cut at the horizon."""
        return Ragged(self.problem.log.lengths.clip(max=self.problem.horizon))

    @cached_property
    def rows(self) -> np.ndarray | slice:
        """Their rows in the log."""
        log = self.problem.log
        whole = log.lengths.max() <= self.problem.horizon
        return slice(None) if whole else np.flatnonzero(log.times < self.problem.horizon)

    @cached_property
    def rewards(self) -> np.ndarray:
        """γᵗ rₜ."""
        discounts = self.problem.options.gamma ** np.arange(self.ragged.longest)
        return np.asarray(self.problem.log.rewards[self.rows] * discounts[self.ragged.times])

    @cached_property
    def log_propensities(self) -> np.ndarray:
        """log b(a|s): as logged, else counted, else cloned."""
        log, rows = self.problem.log, self.rows
        if log.log_probs is not None:
            return log.log_probs[rows]
        if is_tabular(log):
            table = table_of(self.problem)
            taken: np.ndarray = logged_policy(table.visits).ravel()[table.pairs[rows]]
            return np.log(taken, out=taken)
        return in_chunks(
            behaviour_of(self.problem).log_prob, log.observations[rows], log.actions[rows]
        )

    @property
    def max_log_mean(self) -> float:
        """Unnormalised weights whose mean is further from 1 than this have broken down.

        A table's ratios are exact, so its estimate stays unbiased however wild it is.
        """
        return float(np.log(1e4 if is_tabular(self.problem.log) else 10))

    @cached_property
    def _kernel(self) -> tuple[torch.Tensor, Box]:
        log = self.problem.log
        width = self.settings.bandwidth * log.actions.std(axis=0, dtype=np.float64).clip(1e-6)
        return torch.tensor(np.log(width)).float(), action_box(log)

    def _log_prob(
        self, candidate: BoundPolicy, states: np.ndarray, actions: np.ndarray
    ) -> np.ndarray:
        """By the candidate's own randomness, or else by the kernel around its action."""
        own = candidate.distribution(states)
        return (own or Gaussian(torch.tensor(candidate.act(states)), *self._kernel)).log_prob(
            actions
        )

    def weigh(self, candidate: BoundPolicy) -> Weighed:
        """The candidate's weights."""
        log, rows, logged = self.problem.log, self.rows, self.problem.log.log_probs is not None
        if tabular := is_tabular(log):
            table = table_of(self.problem)
            wanted = candidate.deployed(table.names).astype(np.float64)
            log_ratios = np.log(wanted).ravel()[table.pairs[rows]]
        else:
            own = partial(self._log_prob, candidate)
            log_ratios = in_chunks(own, log.observations[rows], log.actions[rows]).astype(
                np.float64
            )
        log_ratios -= self.log_propensities
        # The mean ratio estimates the share of the candidate's actions that the log can take.
        ratios = np.exp(log_ratios[:: 1 + len(log_ratios) // _PROBES].clip(max=30))
        counted = tabular and not logged and len(ratios) == len(log)
        covered = ratios.mean() + (0 if counted else 3 * ratios.std() / np.sqrt(len(ratios)))
        if not tabular:
            exact = log.discrete and logged
            log_ratios = log_ratios.clip(*((_EXACT_FLOOR, None) if exact else self.settings.clip))
        faithful = tabular or (logged and candidate.distribution(log.observations[:1]) is not None)
        return Weighed(Weights(log_ratios, self.ragged), max(0.0, 1 - float(covered)), faithful)

    def score(self, values: np.ndarray, weighed: Weighed, degenerate: bool) -> Score:
        """The score for these episodes' values, flagged by what the weights show."""
        size = weighed.weights.effective_size
        flags = flagged(
            low_ess=size < MIN_EPISODES,
            unseen_actions=weighed.unseen > (0.02 if self.problem.log.discrete else 0.1),
            out_of_range=out_of_range(self.problem, float(values.mean())),
            degenerate_weights=degenerate,
            broke_down=degenerate,
        )
        details = {"effective_sample_size": size, "unseen_share": weighed.unseen}
        return from_episodes(self.problem, values, flags, details, weighed.faithful)

    @property
    def notes(self) -> list[str]:
        """Where the ratios come from, and what they leave out."""
        log, horizon = self.problem.log, self.problem.horizon
        notes = []
        if log.log_probs is None:
            notes.append("The log has no propensities, so the behaviour policy was cloned.")
        if not is_tabular(log):
            notes.append("A candidate with randomness of its own is weighted as if it sampled.")
        if not log.discrete:
            notes.append(
                "A deterministic one gets a Gaussian kernel of "
                f"{self.settings.bandwidth:g} deviations of the logged actions, and no interval."
            )
        if not is_tabular(log) and not (log.discrete and log.log_probs is not None):
            notes.append(f"Each step's log ratio is clipped to {list(self.settings.clip)}.")
        if cut := int((log.timeouts[log.ends] & (log.lengths < horizon)).sum()):
            notes.append(f"{cut} of {len(log.ends)} episodes were cut before the horizon.")
        return notes


def ratios_of(problem: Problem) -> Ratios:
    """The problem's ratios, prepared once."""
    return problem.shared("ratios", lambda: Ratios(problem))
