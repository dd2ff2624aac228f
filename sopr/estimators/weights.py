"""Importance sampling as pure functions, in log space, on episodes of unequal length.

With ρ = π(a|s) / b(a|s), a step's weight is wₜ = ρ₀ ⋯ ρₜ, and an episode's weight W is that of its
last step. Each estimator returns one value an episode, and their mean is the estimate. Time and
memory are linear in the steps: nothing is padded.

Precup, Sutton and Singh (2000); Thomas and Brunskill (2016).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

type Steps = Float[np.ndarray, " step"]
type Episodes = Float[np.ndarray, " episode"]

_TINY = -1e300


@dataclass(frozen=True, eq=False)
class Ragged:
    """Where episodes of these lengths lie in a flat array of steps."""

    lengths: Int[np.ndarray, " episode"]

    @cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first step."""
        return np.asarray(self.lengths.cumsum() - self.lengths)

    @cached_property
    def longest(self) -> int:
        """The greatest length."""
        return int(self.lengths.max())

    @cached_property
    def times(self) -> np.ndarray:
        """Each step's t."""
        return np.asarray(np.arange(self.lengths.sum()) - self.starts.repeat(self.lengths))

    def sums(self, x: Steps) -> Episodes:
        """Σₜ x within each episode."""
        return np.add.reduceat(x, self.starts, dtype=np.float64)

    def running_sums(self, x: Steps) -> Steps:
        """x₀ + ⋯ + xₜ within each episode. An x of −∞ holds to that episode's end."""
        if x.min() == -np.inf:
            blocked = x == -np.inf
            finite = self.running_sums(np.where(blocked, 0.0, x))
            return np.where(self.running_sums(blocked.astype(np.float64)) > 0, -np.inf, finite)
        # Taking off each episode's total where the next starts keeps the sum small, and exact.
        shifted = x.astype(np.float64)
        shifted[self.starts[1:]] -= self.sums(x)[:-1]
        return np.cumsum(shifted, out=shifted)


@dataclass(frozen=True, eq=False)
class Weights:
    """One candidate's importance weights, from each step's log ρ."""

    log_ratios: Steps
    ragged: Ragged

    @cached_property
    def log_final(self) -> Episodes:
        """log W."""
        return self.ragged.sums(self.log_ratios)

    @cached_property
    def final_shares(self) -> Episodes:
        """W / ΣW; all zero if every W is."""
        scaled = np.exp(self.log_final - max(self.log_final.max(), _TINY))
        return np.asarray(scaled / max(scaled.sum(), 1))

    @cached_property
    def per_step(self) -> tuple[Steps, Float[np.ndarray, " time"]]:
        """wₜ / Zₜ and log Zₜ, where Zₜ sums wₜ over all episodes: a finished one keeps its W."""
        ragged = self.ragged
        log_weights = ragged.running_sums(self.log_ratios)
        early = np.flatnonzero(ragged.lengths < ragged.longest)
        finished = np.full(ragged.longest, _TINY)
        np.logaddexp.at(finished, ragged.lengths[early], self.log_final[early])
        finished = np.logaddexp.accumulate(finished)
        top = finished.copy()
        np.maximum.at(top, ragged.times, log_weights)
        log_weights -= top[ragged.times]
        shares = np.exp(log_weights, out=log_weights)
        totals = np.bincount(ragged.times, shares) + np.exp(finished - top)
        shares *= (1 / totals)[ragged.times]
        return shares, top + np.log(totals)

    @property
    def effective_size(self) -> float:
        """(ΣW)² / ΣW²: how many equally weighted episodes these are worth."""
        squares = float(self.final_shares @ self.final_shares)
        return 1 / squares if squares else 0.0

    @property
    def log_mean(self) -> float:
        """The log of the mean W, which should be near 0."""
        top = self.log_final.argmax()
        if not self.final_shares[top]:
            return -np.inf
        return float(self.log_final[top] - np.log(self.final_shares[top] * len(self.log_final)))


def plain(weights: Weights, terms: Steps) -> Episodes:
    """IS: W Σₜ xₜ, where xₜ = γᵗ rₜ."""
    return np.asarray(np.exp(weights.log_final) * weights.ragged.sums(terms))


def weighted(weights: Weights, terms: Steps) -> Episodes:
    """WIS: Σᵢ Wᵢ Gᵢ / Σᵢ Wᵢ with G = Σₜ xₜ, plus each episode's influence on it."""
    shares, returns = weights.final_shares, weights.ragged.sums(terms)
    estimate = shares @ returns if shares.any() else np.nan
    return np.asarray(estimate + len(shares) * shares * (returns - estimate))


def per_decision(weights: Weights, terms: Steps) -> Episodes:
    """PDIS: Σₜ wₜ xₜ."""
    shares, log_totals = weights.per_step
    return weights.ragged.sums(shares * terms * np.exp(log_totals)[weights.ragged.times])


def weighted_per_decision(weights: Weights, terms: Steps) -> Episodes:
    """WPDIS: Σₜ μₜ with μₜ = Σᵢ wᵢₜ xᵢₜ / Zₜ, plus each one's influence, Σₜ wₜ (xₜ − μₜ) / Zₜ."""
    ragged = weights.ragged
    shares, log_totals = weights.per_step
    means = np.bincount(ragged.times, shares * terms)
    influence = ragged.sums(shares * (terms - means[ragged.times]))
    # After its end an episode has x = 0, and its W still stands in Z. Each sign is summed apart,
    # since W / Z is at most 1 while W and 1 / Z by themselves may overflow.
    early = np.flatnonzero(ragged.lengths < ragged.longest)
    for sign in (1, -1):
        later = np.logaddexp.accumulate((np.log((sign * means).clip(0)) - log_totals)[::-1])[::-1]
        influence[early] -= sign * np.exp(weights.log_final[early] + later[ragged.lengths[early]])
    return np.asarray(means.sum() + len(influence) * influence)
