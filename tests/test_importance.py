import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sopr
from sopr.estimators import weights
from sopr.policies.bound import in_chunks
from tests.tasks import gain_network, linear_log, linear_value, random_mdp, random_table

FAMILY = ["is", "wis", "pdis", "wpdis"]


def naive(ratios, rewards, gamma, counts=None):
    """The four formulas on padded lists: a finished episode has ratio 1 and reward 0."""
    longest = max(map(len, ratios))
    w = np.cumprod([[*row, *[1] * (longest - len(row))] for row in ratios], axis=1)
    r = np.array([[*row, *[0] * (longest - len(row))] for row in rewards]) * gamma ** np.arange(
        longest
    )
    w = w if counts is None else w * counts[:, None]
    return [
        np.mean(w[:, -1] * r.sum(axis=1)),
        np.sum(w[:, -1] * r.sum(axis=1)) / w[:, -1].sum(),
        np.mean((w * r).sum(axis=1)),
        np.sum((w * r).sum(axis=0) / w.sum(axis=0)),
    ]


@given(
    st.integers(0, 10_000), st.sampled_from([1.0, 0.9]), st.sampled_from([None, 3]), st.booleans()
)
def test_values_equal_the_formulas(seed, gamma, horizon, zeros):
    behaviour, target = random_table(seed), random_table(seed + 1)
    if zeros:
        target[0] = [0.5, 0.5, 0]
    log = random_mdp(seed).sample(behaviour, 60, 8, seed)
    states = log.observations[:, 0]
    steps = (target[states, log.actions] / behaviour[states, log.actions], log.rewards)
    ratios, rewards = ([row[:horizon] for row in np.split(x, log.starts[1:])] for x in steps)
    rankings = sopr.rank(log, sopr.TabularPolicy(target), FAMILY, gamma=gamma, horizon=horizon)
    assert [r[0].value for r in rankings] == pytest.approx(naive(ratios, rewards, gamma), rel=1e-9)
    final = np.array([row.prod() for row in ratios])
    size = rankings[0][0].details["effective_sample_size"]
    assert size == pytest.approx(final.sum() ** 2 / (final**2).sum())


@pytest.mark.parametrize(
    ("index", "formula"), [(1, weights.weighted), (3, weights.weighted_per_decision)]
)
def test_an_episodes_value_is_its_influence(index, formula):
    rng = np.random.default_rng(0)
    lengths = np.array([1, 4, 2, 4, 3])
    ratios, rewards = rng.uniform(0.3, 2, 14), rng.normal(size=14)
    values = np.errstate(all="ignore")(formula)(
        weights.Weights(np.log(ratios), weights.Ragged(lengths)), rewards
    )
    rows = [np.split(x, lengths.cumsum()[:-1]) for x in (ratios, rewards)]
    slopes = [
        (naive(*rows, 1, 1 + 1e-7 * bump)[index] - naive(*rows, 1)[index]) / 1e-7
        for bump in np.eye(5)
    ]
    assert (values - values.mean()) / 5 == pytest.approx(slopes, abs=1e-5)


def test_weights_far_past_float_range_still_normalise():
    ragged = weights.Ragged(np.array([2000, 2000]))
    weighed = weights.Weights(np.repeat([2.0, 1.0], 2000), ragged)
    rewards = np.repeat([1.0, 0.0], 2000)
    expected = (1 / (1 + np.exp(-np.arange(1, 2001.0)))).sum()
    with np.errstate(all="ignore"):
        assert weights.weighted(weighed, rewards).mean() == pytest.approx(2000)
        assert weights.weighted_per_decision(weighed, rewards).mean() == pytest.approx(expected)


def test_one_long_episode_among_many_short_ones_is_not_padded():
    steps = 400_000
    ends = np.arange(steps) < steps // 2
    log = sopr.Log.from_arrays(np.zeros(steps), np.arange(steps) % 2, np.ones(steps), ends)
    [entry] = sopr.rank(log, sopr.TabularPolicy([[0.5, 0.5]]), "wpdis")
    assert entry.value == pytest.approx(steps / (steps // 2 + 1))


def test_exact_discrete_ratios_are_not_clipped():
    rng = np.random.default_rng(0)
    actions = np.arange(1000) % 20
    log = sopr.Log.from_arrays(
        rng.normal(size=(1000, 2)),
        actions,
        actions,
        np.ones(1000),
        propensities=np.full(1000, 0.05),
    )
    assert sopr.rank(log, lambda s: np.full(len(s), 7), "is")[0].value == pytest.approx(7)


@pytest.mark.parametrize("logged", [True, False], ids=["logged", "cloned"])
def test_a_stochastic_continuous_candidate_approaches_its_value(logged):
    arrays = linear_log(4000).arrays()
    log = sopr.Log.from_arrays({k: v for k, v in arrays.items() if logged or "/" not in k})
    for ranking in sopr.rank(log, gain_network(0.45, std=0.6), FAMILY):
        assert ranking[0].value == pytest.approx(linear_value(0.45, std=0.6), rel=0.07)
        assert (ranking[0].low is not None) == logged


def test_a_deterministic_continuous_candidate_is_valued_under_the_stated_kernel():
    log = linear_log(4000)
    ranking = sopr.rank(log, lambda s: -0.45 * s, "wpdis", importance={"bandwidth": 0.7})
    assert ranking[0].value == pytest.approx(
        linear_value(0.45, std=0.7 * log.actions.std()), rel=0.05
    )
    assert ranking[0].low is None
    assert any("kernel of 0.7" in note for note in ranking.notes)


@pytest.mark.parametrize("method", FAMILY)
def test_a_candidate_that_the_log_never_follows_is_not_ranked(method):
    log = random_mdp(0).sample(np.tile([0.5, 0.5, 0], (6, 1)), 200, 5)
    candidates = {"never": np.tile([0, 0, 1], (6, 1)), "logged": np.tile([0.5, 0.5, 0], (6, 1))}
    logged, never = sopr.rank(log, candidates, method)
    assert logged.value == pytest.approx(log.returns().mean())
    assert (never.rank, never.score, never.value) == (None, None, None)
    assert {"broke-down", "unseen-actions"} <= set(never.flags)


def test_a_tiny_effective_sample_is_flagged_and_has_no_interval():
    log = random_mdp(0, states=30).sample(random_table(0, states=30), 30, 30)
    [entry] = sopr.rank(log, random_table(1, 0.7, states=30), "wis")
    assert "low-ess" in entry.flags and entry.low is None


@pytest.mark.parametrize("size", [1, 4096, 4097, 10_000])
def test_chunks_join_up_and_keep_a_later_chunks_fractions(size):
    def halve(rows):
        return rows / 2 if rows[0] else rows // 2

    rows = np.arange(size)
    assert in_chunks(halve, rows).tolist() == np.where(rows < 4096, rows // 2, rows / 2).tolist()
