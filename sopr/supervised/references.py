"""Reference actions: what the labelled policies do in each state, on average and at their best.

A few dozen labels are too few for the encoder to learn which action is good in which state, so
each pair also carries its distance from these references.
"""

import numpy as np
from jaxtyping import Bool, Float

MIN_POLICIES = 8
"""With fewer training policies, leaving one out changes a reference too much for it to help."""
_NEAR = 0.01


def with_distances(
    actions: Float[np.ndarray, "policy state action"],
    references: Float[np.ndarray, "#policy reference state action"],
) -> Float[np.ndarray, "policy state action+reference"]:
    """Each action, joined to the log of its mean squared distance from each reference."""
    squares = ((actions[:, None] - references) ** 2).mean(axis=3)
    return np.concatenate([actions, np.log(squares + _NEAR).swapaxes(1, 2)], 2, dtype=np.float32)


def describe_labelled(
    actions: Float[np.ndarray, "policy state action"],
    labels: Float[np.ndarray, " policy"],
    held: Bool[np.ndarray, " policy"],
    powers: tuple[float, ...],
) -> tuple[np.ndarray, Float[np.ndarray, "reference state action"]]:
    """The labelled policies `with_distances`, and the references for candidates.

    A reference is the mean action of the training policies, weighted by a power of their rank. A
    policy's own action is left out of the references that it is measured against.
    """
    training = labels[~held]
    ranks = (labels[:, None] >= training).mean(axis=1)
    weights = ranks ** np.array(powers if len(training) >= MIN_POLICIES else ())[:, None] * ~held
    totals = weights.sum(axis=1)[:, None, None]
    sums = np.tensordot(weights, actions, 1)
    described = [
        with_distances(action[None], ((sums - own * action) / (totals - own))[None])
        for action, own in zip(actions, weights.T[..., None, None], strict=True)
    ]
    return np.concatenate(described), (sums / totals).astype(np.float32)
