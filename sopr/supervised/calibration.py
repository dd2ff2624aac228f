"""From raw scores to values: the paper's supervised evaluation."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from sopr.method import LEVEL

MIN_HELD_OUT = 8
"""With fewer held-out predictions than this, their errors are too few to narrow an interval."""
_LINEAR_SHARE = 0.05


def to_labels(
    raw: Float[np.ndarray, " policy"], knots: Float[np.ndarray, "2 known"]
) -> Float[np.ndarray, " policy"]:
    """Map scores to label units, by matching the training policies' sorted scores and labels.

    A small linear part keeps the map strictly increasing through ties and past both ends.
    """
    scores, labels = knots
    line = labels.mean() + (raw - scores.mean()) * np.ptp(labels) / max(np.ptp(scores), 1e-6)
    return np.asarray((1 - _LINEAR_SHARE) * np.interp(raw, scores, labels) + _LINEAR_SHARE * line)


@dataclass(frozen=True)
class Forecast:
    """A Student t distribution over one candidate's label."""

    centre: float
    scale: float
    freedom: int

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """The labels below which these shares of the distribution lie."""
        return np.asarray(self.centre + self.scale * stdtrit(self.freedom, levels))

    @property
    def interval(self) -> tuple[float, float]:
        """The central 90%."""
        low, high = self.quantiles(np.array([1 - LEVEL, 1 + LEVEL]) / 2)
        return float(low), float(high)


def spread_forecast(centre: float, labels: np.ndarray) -> Forecast:
    """One more label, if all that is known is how the others are spread around `centre`."""
    variance = ((labels - centre) ** 2).sum() / (len(labels) - 1) * (1 + 1 / len(labels))
    return Forecast(centre, float(np.sqrt(variance)), len(labels) - 1)


def forecast(
    score: float, held_out: Float[np.ndarray, "2 held"], labels: np.ndarray, familiar: bool
) -> Forecast:
    """Regress held-out labels on their scores, and give the prediction interval at `score`.

    The slope is kept within [0, 1]: held-out labels may show that the scores deserve less trust,
    but a few of them are no reason to stretch values past what training saw. Without enough of
    them, or for a candidate that is not `familiar`, the interval is at least as wide as the
    labels' own spread around its value.
    """
    x, y = held_out
    squares = float(((x - x.mean()) ** 2).sum())
    if len(x) < MIN_HELD_OUT or not squares:
        return spread_forecast(score, labels)
    slope = float(np.clip((x - x.mean()) @ y / squares, 0, 1))
    residuals = y - y.mean() - slope * (x - x.mean())
    leverage = 1 / len(x) + (score - x.mean()) ** 2 / squares
    scale = float(np.sqrt(residuals @ residuals / (len(x) - 2) * (1 + leverage)))
    centre = float(y.mean() + slope * (score - x.mean()))
    least = 0 if familiar else spread_forecast(centre, labels).scale
    return Forecast(centre, max(scale, least), len(x) - 2)
