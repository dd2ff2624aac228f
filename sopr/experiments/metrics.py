"""How well scores rank policies whose true returns are known."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import rankdata

from sopr.selection.auto.opinions import PerPolicy
from sopr.selection.ranking import Entry


def spearman(scores: PerPolicy, returns: PerPolicy) -> float:
    """The correlation of the two rankings, with ties at their mean rank; 0 if either is flat."""
    first, second = (rankdata(x) - (len(x) + 1) / 2 for x in (scores, returns))
    spread = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / spread) if spread else 0.0


def regret(scores: PerPolicy, returns: PerPolicy, k: int = 1) -> float:
    """(best return − best return among the top k) / (best − worst). Ties count against us."""
    top = np.lexsort((returns, -scores))[:k]
    return float((returns.max() - returns[top].max()) / (np.ptp(returns) or 1))


def ceiling(returns: PerPolicy, stderr: PerPolicy, seed: int = 0) -> tuple[float, float]:
    """The Spearman correlation and regret@1 that a perfect ranker gets against noisy labels."""
    noisy = np.random.default_rng(seed).normal(returns, stderr, (200, len(returns)))
    measured = np.mean([(spearman(returns, each), regret(returns, each)) for each in noisy], axis=0)
    return float(measured[0]), float(measured[1])


def mean_interval(values: Float[np.ndarray, "repeat ..."], seed: int = 0) -> np.ndarray:
    """(3, ...): the mean over repeats, and the ends of its 90% percentile bootstrap interval."""
    count = len(values)
    weights = (
        np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), 1000) / count
    )
    resampled = np.tensordot(weights, values, 1)
    return np.stack([values.mean(axis=0), *np.quantile(resampled, [0.05, 0.95], axis=0)])


def stratified_mean(values: Float[np.ndarray, "task seed"], seed: int = 0) -> list[float] | None:
    """The mean of what is not NaN, and a 90% interval from resampling each task's seeds."""
    tasks, seeds = values.shape
    drawn = np.random.default_rng(seed).integers(seeds, size=(1000, tasks, seeds))
    resampled = np.take_along_axis(values[None], drawn, axis=2).reshape(1000, -1)
    resampled = resampled[~np.isnan(resampled).all(axis=1)]
    if not len(resampled):
        return None
    ends = np.quantile(np.nanmean(resampled, axis=1), [0.05, 0.95])
    return [float(np.nanmean(values)), *ends.tolist()]


def places(results: Float[np.ndarray, "method task"]) -> Int[np.ndarray, "method place"]:
    """On how many tasks each method comes first, second and so on. Ties share the better place."""
    ahead = (results[None] > results[:, None] + 1e-9).sum(axis=1)
    return np.asarray((ahead[..., None] == np.arange(len(results))).sum(axis=1))


def assess_entries(entries: Sequence[Entry], returns: PerPolicy) -> dict[str, float]:
    """Spearman's correlation and the regrets. A broken estimate counts as ranked last."""
    scores = np.array([-np.inf if entry.score is None else entry.score for entry in entries])
    regrets = {f"regret@{k}": regret(scores, returns, k) for k in (1, 3)}
    return {"spearman": spearman(scores, returns), **regrets}
