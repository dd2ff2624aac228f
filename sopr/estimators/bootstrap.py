"""The bootstrap over episodes.

Every estimator with an interval is written as a mean of one value an episode. For a ratio or a
counted model, that value is the estimate plus the episode's first-order influence on it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from sopr.method import LEVEL, Problem, Score

MIN_EPISODES = 10
"""A bootstrap of fewer episodes than this, or of a smaller effective sample, is not reported."""
_RESAMPLES = 1000
_BLOCKS = 256


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Resamples that all candidates share. Many episodes are drawn in random blocks.

    Attributes:
        blocks: (episode,) the block of each.
        counts: (resample, block) how often each is drawn.
    """

    blocks: np.ndarray
    counts: np.ndarray

    def __call__(
        self, values: Float[np.ndarray, " episode"]
    ) -> tuple[tuple[float, float], Float[np.ndarray, " resample"]]:
        """A 90% interval for the mean of `values`, and the resampled means.

        The interval is studentised, which corrects for the skew of importance weights. Where a
        resample may have no spread at all, as with a rare reward, it is the percentile one.
        """
        mean = values.mean()
        totals = np.bincount(self.blocks, values - mean)
        size = len(totals)
        shifts = self.counts @ totals
        tails = np.array([1 - LEVEL, 1 + LEVEL]) / 2
        spreads = self.counts @ totals**2 - shifts**2 / size
        spread = totals @ totals
        if np.quantile(spreads, tails[0]) > 1e-3 * spread:
            pivots = shifts * np.sqrt(spread / spreads.clip(1e-3 * spread))
            low, high = mean - np.quantile(pivots, tails[::-1]) / len(values)
        else:
            low, high = mean + np.quantile(shifts, tails) / len(values)
        return (float(low), float(high)), mean + shifts / len(values)


def make_bootstrap(episodes: int, seed: int) -> Bootstrap:
    """Draw the resamples."""
    rng = np.random.default_rng(seed)
    size = min(episodes, _BLOCKS)
    drawn = rng.integers(size, size=(_RESAMPLES, size)) + size * np.arange(_RESAMPLES)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)
    return Bootstrap(rng.permutation(episodes) % size, counts.astype(np.float64))


def from_episodes(
    problem: Problem,
    values: Float[np.ndarray, " episode"],
    flags: tuple[str, ...],
    details: Mapping[str, float],
    faithful: bool = True,
) -> Score:
    """The score whose value is the mean of `values`, with an interval where one is sound."""
    value = float(values.mean())
    if not np.isfinite(value) and "broke-down" not in flags:
        flags = (*flags, "broke-down")
    unsound = {"broke-down", "low-ess", "unseen-actions"} & set(flags)
    if unsound or not faithful or len(values) < MIN_EPISODES or not problem.intervals:
        return Score(value, value, flags=flags, details=details)
    bootstrap = problem.shared(
        "bootstrap", lambda: make_bootstrap(len(values), problem.options.seed)
    )
    interval, draws = bootstrap(values)
    return Score(value, value, interval, draws, flags, details)
