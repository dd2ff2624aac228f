"""How well scores rank policies whose true returns are known."""

import numpy as np
from jaxtyping import Float
from scipy.stats import rankdata

type PerPolicy = Float[np.ndarray, " policy"]


def spearman(scores: PerPolicy, returns: PerPolicy) -> float:
    """The correlation of the two rankings, with ties at their mean rank; 0 if either is flat."""
    first, second = (rankdata(x) - (len(x) + 1) / 2 for x in (scores, returns))
    spread = np.sqrt((first @ first) * (second @ second))
    return float(first @ second / spread) if spread else 0.0


def regret(scores: PerPolicy, returns: PerPolicy, k: int = 1) -> float:
    """(best return − best return among the top k) / (best − worst). Ties count against us."""
    top = np.lexsort((returns, -scores))[:k]
    return float((returns.max() - returns[top].max()) / (np.ptp(returns) or 1))


def mean_interval(values: Float[np.ndarray, "repeat ..."], seed: int = 0) -> np.ndarray:
    """(3, ...): the mean over repeats, and the ends of its 90% percentile bootstrap interval."""
    count = len(values)
    weights = (
        np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), 1000) / count
    )
    resampled = np.tensordot(weights, values, 1)
    return np.stack([values.mean(axis=0), *np.quantile(resampled, [0.05, 0.95], axis=0)])
