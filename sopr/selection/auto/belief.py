"""A Student t process over policies' returns, around an estimator's values.

With doubt d = 1 − supportᵖ, and D the mean squared difference of two policies' actions:

    mean(i)      = value(i) − pessimism · d(i)
    cov(i, j)    = σ(i) σ(j) exp(−√D / rough) + d(i) d(j) (shared² + trend² exp(−D / smooth))
                   + the covariance of the sampling errors
    σ(i)²        = (own · d(i))² + (members · spread(i))²

in units of the task's returns. So a label corrects the policies that act like its own, and does so
the more, the less the log backs their values. The labels also set the overall size of the errors.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat
from scipy.linalg import solve_triangular
from scipy.special import stdtrit

from sopr.method import LEVEL
from sopr.selection.auto.opinions import Opinions, PerPolicy


@dataclass(frozen=True)
class AutoSettings:
    """The `[auto]` table: the constants of its prior, which were fitted on validation policies."""

    power: PositiveFloat = 3.3
    """Doubt is 1 − support to this power."""
    pessimism: NonNegativeFloat = 0.31
    """What full doubt takes off a value, in units."""
    own: PositiveFloat = 0.31
    """The error, at full doubt, that only very similar policies share."""
    members: NonNegativeFloat = 0.72
    """The part of the simulators' spread that counts as such an error."""
    rough: PositiveFloat = 0.68
    """The distance in actions over which that error is shared."""
    trend: NonNegativeFloat = 0.47
    """The error, at full doubt, that changes smoothly with the actions."""
    smooth: PositiveFloat = 1.03
    """The squared distance over which it changes."""
    shared: NonNegativeFloat = 0.35
    """The error, at full doubt, that all policies share."""
    reach: PositiveFloat = 0.36
    """The part of the logged returns' size that joins the labels' deviation in the unit."""
    freedom: PositiveFloat = 2.0
    """How many labels these sizes are worth."""
    headroom: NonNegativeFloat = 0.3
    """How far past the best label an unsupported interval reaches, in ranges of the labels."""


@dataclass(frozen=True)
class Reading:
    """One way to read the estimator: as shift + slope · value, with its support scaled by `faith`.

    `penalty` is minus the log of its prior odds.
    """

    name: str
    shift: float = 0.0
    slope: float = 1.0
    faith: float = 1.0
    penalty: float = 0.0

    def __call__(self, opinions: Opinions) -> Opinions:
        """The opinions, so read."""
        return replace(
            opinions,
            value=self.shift + self.slope * opinions.value,
            support=self.faith * opinions.support,
            spread=self.slope * opinions.spread,
            errors=self.slope * opinions.errors,
        )


@dataclass(frozen=True, eq=False)
class Belief:
    """The process under one reading, given the `returns` of the `known` policies."""

    settings: AutoSettings
    reading: Reading
    reach: float
    known: Opinions
    returns: PerPolicy
    stderr: PerPolicy

    @cached_property
    def unit(self) -> float:
        """The size of a large error on this task."""
        spread = self.returns.std(ddof=1) if len(self.returns) > 1 else 0.0
        return float(np.hypot(spread, self.settings.reach * self.reading.slope * self.reach))

    def _doubt(self, read: Opinions) -> PerPolicy:
        return np.asarray(self.unit * (1 - read.support**self.settings.power))

    def prior_mean(self, opinions: Opinions) -> PerPolicy:
        """The return that is expected before any label. An ignored estimator casts no doubt."""
        read = self.reading(opinions)
        pessimism = self.settings.pessimism * bool(self.reading.slope)
        return np.asarray(read.value - pessimism * self._doubt(read))

    def _kernel(self, a: Opinions, b: Opinions, diagonal: bool = False) -> np.ndarray:
        s, sides = self.settings, (self.reading(a), self.reading(b))
        doubts = [self._doubt(side) for side in sides]
        sigmas = [
            np.hypot(s.own * d, s.members * x.spread) for d, x in zip(doubts, sides, strict=True)
        ]
        if diagonal:
            sampling = np.square(sides[0].errors).sum(axis=1)
            return np.asarray(
                sigmas[0] ** 2 + doubts[0] ** 2 * (s.shared**2 + s.trend**2) + sampling
            )
        x, y = (side.actions.astype(np.float64) for side in sides)
        squares = (np.square(x).sum(axis=1)[:, None] + np.square(y).sum(axis=1) - 2 * x @ y.T).clip(
            0
        )
        rough = np.outer(*sigmas) * np.exp(-np.sqrt(squares) / s.rough)
        smooth = np.outer(*doubts) * (s.shared**2 + s.trend**2 * np.exp(-squares / s.smooth))
        return np.asarray(rough + smooth + sides[0].errors @ sides[1].errors.T)

    @cached_property
    def _whiten(self) -> np.ndarray:
        """The inverse of the Cholesky factor of the labels' covariance."""
        covariance = self._kernel(self.known, self.known)
        noise = self.stderr**2 + 1e-4 * covariance.diagonal() + (1e-4 * self.unit) ** 2
        factor = np.linalg.cholesky(covariance + np.diag(noise))
        return np.asarray(solve_triangular(factor, np.eye(len(factor)), lower=True))

    @cached_property
    def _surprise(self) -> PerPolicy:
        return np.asarray(self._whiten @ (self.returns - self.prior_mean(self.known)))

    @property
    def freedom(self) -> float:
        """The degrees of freedom of every forecast."""
        return self.settings.freedom + len(self.returns)

    @cached_property
    def size(self) -> float:
        """How much larger the labels show the squared errors to be than was assumed."""
        return float((self.settings.freedom + self._surprise @ self._surprise) / self.freedom)

    @property
    def log_odds(self) -> float:
        """The log of the reading's prior odds times the likelihood of the labels, to a constant."""
        likelihood = np.log(self._whiten.diagonal()).sum() - self.freedom / 2 * np.log(self.size)
        return float(likelihood - self.reading.penalty)

    def forecast(self, opinions: Opinions) -> tuple[PerPolicy, PerPolicy, PerPolicy]:
        """Each return's centre and scale, and the share of its variance that the labels removed."""
        weights = self._whiten @ self._kernel(self.known, opinions)
        prior, removed = self._kernel(opinions, opinions, True), np.square(weights).sum(axis=0)
        centre = self.prior_mean(opinions) + self._surprise @ weights
        return centre, np.sqrt(self.size * (prior - removed).clip(0)), (removed / prior).clip(0, 1)

    def width(self, scale: PerPolicy) -> PerPolicy:
        """Half the interval of forecasts with this scale."""
        return np.asarray(scale * stdtrit(self.freedom, (1 + LEVEL) / 2))

    def unsupported(self, opinions: Opinions, explained: PerPolicy) -> np.ndarray:
        """Whether each policy is far from both the log and the labelled ones."""
        return np.asarray((self.reading(opinions).support < 0.5) & (explained < 0.75))

    def raised(self, high: PerPolicy, unsupported: np.ndarray) -> PerPolicy:
        """Upper bounds with headroom, as a strong stranger looks weak in a simulator."""
        if not len(self.returns):
            return high
        ceiling = self.returns.max() + self.settings.headroom * np.ptp(self.returns)
        return np.where(unsupported, high.clip(ceiling), high)

    def covariance(self, opinions: Opinions) -> np.ndarray:
        """The joint scale matrix of these policies' returns."""
        weights = self._whiten @ self._kernel(self.known, opinions)
        return np.asarray(self.size * (self._kernel(opinions, opinions) - weights.T @ weights))

    def left_out(self) -> PerPolicy:
        """Each label's forecast from all the others."""
        precision = self._whiten.T @ self._whiten
        return np.asarray(self.returns - self._whiten.T @ self._surprise / precision.diagonal())


def believe(
    settings: AutoSettings, reach: float, known: Opinions, returns: PerPolicy, stderr: PerPolicy
) -> Belief:
    """The belief under the reading of the estimator that best explains the labels."""
    readings = [Reading("trusted"), Reading("doubted", faith=0.8, penalty=2)]
    if len(returns) > 2 and np.ptp(returns):
        readings.append(Reading("ignored", float(returns.mean()), 0, 0, penalty=8))
        if np.ptp(known.value):
            slope = float(returns.std() / known.value.std())
            shift = float(returns.mean() - slope * known.value.mean())
            readings += [Reading("rescaled", shift, slope, faith, penalty=8) for faith in (1, 0.8)]
    beliefs = [Belief(settings, reading, reach, known, returns, stderr) for reading in readings]
    return max(beliefs, key=lambda belief: belief.log_odds)
