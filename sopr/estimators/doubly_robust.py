"""Doubly robust estimation (Jiang and Li, 2016) and its weighted form (Thomas and Brunskill, 2016).

Their recursion, DRₜ = V(sₜ) + ρₜ (rₜ + γ DRₜ₊₁ − Q(sₜ, aₜ)), unrolls to

    DR = V(s₀) + Σₜ γᵗ wₜ δₜ,   δₜ = rₜ + γ V(sₜ₊₁) − Q(sₜ, aₜ),

which is per-decision importance sampling of Q's errors. V is 0 after a terminal.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sopr.estimators.behaviour import BehaviourSettings
from sopr.estimators.counts import count, is_tabular, table_of
from sopr.estimators.estimator import estimator
from sopr.estimators.fqe import FittedQ, FqeSettings, fitted_q
from sopr.estimators.ratios import ImportanceSettings, Ratios, ratios_of
from sopr.estimators.tabular import Solution
from sopr.estimators.weights import Weights, per_decision, weighted_per_decision
from sopr.method import Problem, Score, Scores
from sopr.policies.bound import BoundPolicy, in_chunks
from sopr.progress import track

type Predictions = tuple[np.ndarray, np.ndarray, np.ndarray]
"""V(s₀) for each episode; Q(sₜ, aₜ) and V(sₜ₊₁) for each step."""

_NEGLIGIBLE = 1e-9


def _tabular_predictions(
    ratios: Ratios, candidates: Sequence[BoundPolicy]
) -> Iterator[Predictions]:
    """Each half of the episodes is corrected with the Q of the other, which keeps DR unbiased."""
    problem, times = ratios.problem, ratios.ragged.times
    table, log = table_of(problem), problem.log
    by_state = problem.settings(FqeSettings, "fqe").parameters == "state"
    halves = np.random.default_rng(problem.options.seed).permutation(len(log.starts)) % 2
    row_halves = halves.repeat(log.lengths)
    models = [count(table, row_halves != half) for half in (0, 1)]
    half, following = row_halves[ratios.rows], table.following[ratios.rows]
    state, action = np.divmod(table.pairs[ratios.rows], table.shape[1])
    for chunk in table.chunks(candidates, problem.horizon):
        wanted = table.probabilities(chunk)
        fits = [
            Solution(table, m, wanted, problem.horizon, problem.options.gamma, by_state)
            for m in models
        ]
        # An action that one half never took is given its state's value.
        q = np.stack(
            [
                np.where((f.counts.visits > 0)[..., None] & (not by_state), f.q, f.v[:, :, None])
                for f in fits
            ]
        )
        v = np.einsum("sak,htsak->htsk", wanted, q)
        for k in range(len(chunk)):
            yield (
                v[halves, 0, table.first_states, k],
                q[half, times, state, action, k],
                v[half, times + 1, following, k],
            )


def _network_predictions(
    ratios: Ratios, candidate: BoundPolicy, q: FittedQ, weights: Weights
) -> Predictions:
    """Q is evaluated only at steps that carry weight, which over a long horizon are few."""
    log, horizon = ratios.problem.log, ratios.problem.horizon

    def value(observations: np.ndarray, remaining: np.ndarray) -> np.ndarray:
        # Q is the deployed policy's. Any smoothing in the weights then touches only Q's errors.
        return q(observations, candidate.act(observations), remaining)

    taken, onward = np.zeros((2, len(ratios.rewards)))
    if len(steps := np.flatnonzero(weights.per_step[0] > _NEGLIGIBLE / len(log.starts))):
        rows, remaining = (
            np.arange(len(log))[ratios.rows][steps],
            horizon - ratios.ragged.times[steps],
        )
        taken[steps] = in_chunks(q, log.observations[rows], log.actions[rows], remaining)
        onward[steps] = in_chunks(value, log.following(rows), remaining - 1)
    first = in_chunks(value, log.observations[log.starts], np.full(len(log.starts), horizon))
    return first, taken, onward


@np.errstate(all="ignore")
def _both(ratios: Ratios, candidates: Sequence[BoundPolicy]) -> list[list[Score]]:
    problem, times = ratios.problem, ratios.ragged.times
    log, rows = problem.log, ratios.rows
    fits = None if is_tabular(log) else fitted_q(problem, candidates)
    tables = _tabular_predictions(ratios, candidates)
    gamma, stretch = (
        (fits[0].clock.gamma, fits[0].clock.stretch) if fits else (problem.options.gamma, 1)
    )
    # A cut episode's last step has no error to add, unless it is known where it led.
    known = log.continues[rows] | log.terminals[rows] | (times == problem.horizon - 1)
    discounts = gamma**times * known
    results = []
    for index, candidate in enumerate(track(candidates, "Correcting Q", len(candidates))):
        weighed = ratios.weigh(candidate)
        weights = weighed.weights
        first, taken, onward = (
            _network_predictions(ratios, candidate, fits[index], weights) if fits else next(tables)
        )
        errors = discounts * (log.rewards[rows] + gamma * log.continues[rows] * onward - taken)
        pair = []
        # Weights that vanish leave Q's own estimate, which still means something.
        exploded = weights.log_mean > ratios.max_log_mean
        for formula, degenerate in ((per_decision, exploded), (weighted_per_decision, False)):
            values = stretch * (first + formula(weights, errors))
            score = ratios.score(values, weighed, degenerate)
            if fits and fits[index].flags:
                score = replace(score, flags=tuple(dict.fromkeys(score.flags + fits[index].flags)))
            pair.append(score)
        results.append(pair)
    return results


def _estimate(which: int, problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    ratios = ratios_of(problem)
    results = problem.shared("doubly robust", lambda: _both(ratios, candidates), tuple(candidates))
    scores = [pair[which] for pair in results]
    if is_tabular(problem.log):
        return Scores(scores, ratios.notes)
    clock = fitted_q(problem, candidates)[0].clock
    return Scores(scores, [*ratios.notes, *clock.notes(problem)], clock.gamma)


DR, WDR = (
    estimator(
        partial(_estimate, which),
        importance=ImportanceSettings,
        behaviour=BehaviourSettings,
        fqe=FqeSettings,
    )
    for which in range(2)
)
