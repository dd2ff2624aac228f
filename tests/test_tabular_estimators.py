import numpy as np
import pytest

import sopr
from sopr.envs.tasks import chain
from tests.tasks import random_mdp, random_table

ESTIMATORS = ["is", "wis", "pdis", "wpdis", "fqe", "dr", "wdr", "model", "dualdice"]


@pytest.mark.parametrize("bare", [False, True], ids=["full log", "no propensities or next states"])
@pytest.mark.parametrize(("seed", "gamma", "horizon"), [(0, 1, 12), (1, 0.9, 20), (2, 1, 3)])
def test_every_estimator_converges(seed, gamma, horizon, bare):
    mdp, target = random_mdp(seed), random_table(seed + 10)
    log = mdp.sample(random_table(seed), 20_000, horizon, seed)
    if bare:
        log = sopr.Log.from_arrays(
            log.observations, log.actions, log.rewards, log.terminals, log.timeouts
        )
    assert len(set(log.lengths)) > 2
    for ranking in sopr.rank(log, sopr.TabularPolicy(target), ESTIMATORS, gamma=gamma):
        assert ranking[0].value == pytest.approx(mdp.value(target, horizon, gamma), rel=0.04)


@pytest.fixture(scope="module")
def repeats():
    mdp, behaviour, target = random_mdp(3), random_table(3, 30), random_table(4, 30)
    logs = (mdp.sample(behaviour, 200, 8, seed) for seed in range(300))
    rankings = [sopr.rank(log, sopr.TabularPolicy(target), ESTIMATORS, horizon=8) for log in logs]
    entries = {name: [each[i][0] for each in rankings] for i, name in enumerate(ESTIMATORS)}
    return mdp.value(target, 8), entries


@pytest.mark.parametrize("method", ["is", "pdis", "dr"])
def test_unbiased_over_repeats(repeats, method):
    truth, entries = repeats
    values = np.array([entry.value for entry in entries[method]])
    assert abs(values.mean() - truth) < 3 * values.std() / np.sqrt(len(values))


@pytest.mark.parametrize("method", ESTIMATORS)
def test_intervals_cover_about_nine_in_ten(repeats, method):
    truth, entries = repeats
    assert 0.85 <= np.mean([e.low <= truth <= e.high for e in entries[method]]) <= 0.95


@pytest.mark.parametrize("method", ["fqe", "dr", "wdr", "model", "dualdice"])
def test_exact_on_a_deterministic_task_even_past_the_logged_horizon(method):
    log = chain(slip=0).sample(np.full((5, 2), 0.5), 500, 10)
    always_right = np.tile([0, 1], (5, 1))
    assert sopr.rank(log, [always_right], method, horizon=30)[0].value == pytest.approx(
        260, rel=1e-5
    )


def test_state_numbers_may_be_sparse():
    log = chain().sample(np.full((5, 2), 0.5), 50, 10)
    spread = sopr.Log.from_arrays(
        log.arrays()
        | {
            "observations": log.observations * 1000,
            "next_observations": log.next_observations * 1000,
        }
    )
    values = [sopr.rank(each, lambda s: s > 0, "fqe")[0].value for each in (log, spread)]
    assert values[0] == values[1]


def test_one_parameter_a_state_gives_the_logs_own_value_to_every_candidate():
    uniform = np.full((5, 2), 0.5)
    log = chain().sample(uniform, 5000, 10)
    ranking = sopr.rank(
        log, [uniform, np.tile([0.1, 0.9], (5, 1))], "fqe", fqe={"parameters": "state"}
    )
    assert [e.value for e in ranking] == pytest.approx([chain().value(uniform, 10)] * 2, rel=0.02)


def test_an_action_never_logged_is_not_taken_to_be_free():
    log = sopr.Log.from_arrays([0] * 40, [0, 2] * 20, [-1, -3] * 20, [1] * 40)
    some, most = sopr.rank(
        log, {"some": np.array([[0.8, 0.2, 0]]), "most": np.array([[0.1, 0.9, 0]])}, "fqe"
    )
    assert (some.value, some.flags) == (pytest.approx(-1.2), ["unseen-actions"])
    assert (most.rank, most.flags) == (None, ["unseen-actions", "broke-down"])


def test_a_saved_estimator_needs_no_log():
    log, target = (
        chain().sample(np.full((5, 2), 0.5), 50, 10),
        [random_table(0, states=5, actions=2)],
    )
    sopr.train(log, method="wdr", gamma=0.9).save("ranker")
    assert sopr.load("ranker").rank(target) == sopr.rank(log, target, "wdr", gamma=0.9)


def test_a_table_needs_no_row_for_a_terminal_state():
    mdp, target = random_mdp(0), random_table(1)
    log = mdp.sample(random_table(0), 100, 8)
    assert sopr.rank(log, target[:-1], "fqe") == sopr.rank(log, target, "fqe")
