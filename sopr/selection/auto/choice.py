"""From a belief to a choice: plausible returns, and what a trial of each candidate is worth."""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from sopr.selection.auto.opinions import PerPolicy

CONTENDERS = 300
"""Only this many of the most promising candidates are modelled jointly."""
_DRAWS = 2000


def joint_draws(
    centre: PerPolicy, covariance: Float[np.ndarray, "policy policy"], freedom: float, seed: int
) -> Float[np.ndarray, "policy draw"]:
    """Draws from the multivariate t distribution."""
    rng = np.random.default_rng(seed)
    values, vectors = np.linalg.eigh(covariance)
    root = vectors * np.sqrt(values.clip(0)) @ vectors.T
    sizes = np.sqrt(freedom / rng.chisquare(freedom, _DRAWS))
    return np.asarray(centre[:, None] + sizes * (root @ rng.standard_normal((len(centre), _DRAWS))))


def trial_gains(centre: PerPolicy, covariance: Float[np.ndarray, "policy policy"]) -> PerPolicy:
    """The knowledge gradient (Frazier, Powell and Dayanik, 2009) of each candidate j:

    E max(centre + z · covariance[j] / √covariance[j, j]) − max(centre),   z ~ N(0, 1).
    """
    outcomes = ndtri((np.arange(200) + 0.5) / 200)
    shifts = covariance / np.sqrt(covariance.diagonal().clip(1e-300))[:, None]
    behind = centre - centre.max()
    gains = [(behind + np.outer(outcomes, shift)).max(axis=1).mean() for shift in shifts]
    return np.where(np.array(gains) > 1e-6 * np.ptp(centre), gains, 0)
