"""Plausible returns for the candidates together, which give each one's chance of being best."""

import numpy as np
from jaxtyping import Float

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
