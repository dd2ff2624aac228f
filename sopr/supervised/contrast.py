"""How much more an action is like the best labelled policies' than like the worst ones'.

A few dozen labels are too few for the encoder to learn which action is good in which state, so
each pair also carries this contrast. It fades to 0 for a stranger, who is far from both.
"""

import numpy as np
from jaxtyping import Bool, Float

MIN_POLICIES = 8
"""With fewer training policies, leaving one out changes a reference too much for it to help."""
_NEAR = 0.01


def with_contrast(
    actions: Float[np.ndarray, "state action"],
    references: Float[np.ndarray, "reference state action"],
) -> np.ndarray:
    """Each action, joined to the log ratio of its squared distances from any (worst, best)."""
    distances = np.log(((actions - references) ** 2).mean(axis=2) + _NEAR)
    return np.concatenate([actions, -np.diff(distances, axis=0).T], axis=1, dtype=np.float32)


def describe_labelled(
    actions: Float[np.ndarray, "policy state action"],
    labels: Float[np.ndarray, " policy"],
    held: Bool[np.ndarray, " policy"],
    power: float,
) -> tuple[np.ndarray, Float[np.ndarray, "reference state action"]]:
    """The labelled policies `with_contrast`, and the references for candidates.

    A reference is the training policies' mean action, weighted by a power of their rank from one
    end. A policy's own action is left out of the references that it is measured against.
    """
    training = labels[~held]
    ranks = np.mean([labels[:, None] <= training, labels[:, None] >= training], axis=2)
    weights = (ranks**power * ~held)[: 2 if power and len(training) >= MIN_POLICIES else 0]
    totals = weights.sum(axis=1)[:, None, None]
    sums = np.tensordot(weights, actions, 1)
    described = [
        with_contrast(action, (sums - own * action) / (totals - own))
        for action, own in zip(actions, weights.T[..., None, None], strict=True)
    ]
    return np.stack(described), (sums / totals).astype(np.float32)
