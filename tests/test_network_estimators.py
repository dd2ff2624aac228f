import numpy as np
import pytest
import torch

import sopr
from sopr.estimators import behaviour, fqe
from sopr.estimators.dynamics import with_ramps
from tests.tasks import gain_network, linear_log, linear_value

GAINS = (0.05, 0.3, 0.6)
SMALL = {
    "fqe": {"hidden": [64, 64]},
    "model": {"hidden": [64, 64], "steps": 400, "members": 3},
    "dualdice": {"features": 128},
    "behaviour": {"steps": 300},
}


@pytest.fixture(scope="module")
def linear():
    methods = ["fqe", "dr", "wdr", "model", "dualdice"]
    rankings = sopr.rank(linear_log(2000), {g: gain_network(g) for g in GAINS}, methods, **SMALL)
    return dict(zip(methods, rankings, strict=True))


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("fqe", 0.1), ("dr", 0.15), ("wdr", 0.15), ("model", 0.1), ("dualdice", 0.25)],
)
def test_values_approach_the_linear_quadratic_truth(linear, method, tolerance):
    values = {float(entry.policy): entry.value for entry in linear[method]}
    assert list(values) == [0.6, 0.3, 0.05]
    assert values == pytest.approx({gain: linear_value(gain) for gain in GAINS}, rel=tolerance)


def test_a_discount_inside_is_stated(linear):
    assert linear["fqe"].gamma == 1
    assert linear["dualdice"].gamma == pytest.approx(0.9)
    settings = {"span": 5, "steps": 20, "hidden": [8]}
    ranking = sopr.rank(linear_log(20), gain_network(0.3), "fqe", fqe=settings)
    assert ranking.gamma == 0.8 and "γ = 0.8" in " ".join(ranking.notes)


def risky_log(episodes=1500, horizon=8):
    """Each step pays 1. Action 0 ends the episode one time in two, action 1 one time in ten."""
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=(episodes, horizon))
    ended = rng.random(actions.shape) < np.where(actions, 0.1, 0.5)
    kept = ended.cumsum(axis=1) - ended == 0
    steps = kept.sum()
    last = kept.nonzero()[1] == horizon - 1
    return sopr.Log.from_arrays(
        rng.normal(size=(steps, 2)), actions[kept], np.ones(steps), ended[kept], last
    )


def test_discrete_actions_and_terminals():
    candidates = {"bold": lambda s: np.zeros(len(s)), "careful": lambda s: np.ones(len(s))}
    truths = [sum(0.9**t for t in range(8)), sum(0.5**t for t in range(8))]
    for ranking in sopr.rank(risky_log(), candidates, ["fqe", "wdr", "model", "dualdice"], **SMALL):
        assert ranking.best == "careful"
        assert [entry.value for entry in ranking] == pytest.approx(truths, rel=0.12), ranking.method


def test_methods_in_one_call_share_the_clone_and_q(monkeypatch):
    calls = []
    for module, name in ((behaviour, "_clone"), (fqe, "_fit")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=real, n=name: calls.append(n) or f(*a))
    log = risky_log(50)
    sopr.rank(log, lambda s: s[:, 0] > 0, ["fqe", "dr", "wdr", "wis"], fqe={"steps": 5})
    assert sorted(calls) == ["_clone", "_fit"]


def test_a_candidate_that_leaves_the_log_is_flagged_and_not_ranked():
    candidates = {"tame": lambda s: -0.3 * s, "wild": lambda s: s + 4}
    ranking = sopr.rank(linear_log(300), candidates, "model", **SMALL)
    assert [(e.policy, e.rank, e.flags) for e in ranking] == [
        ("tame", 1, []),
        ("wild", None, ["unseen-actions", "left-range", "broke-down"]),
    ]


def test_divergence_is_flagged():
    settings = {"hidden": [32, 32], "steps": 200, "learning_rate": 1e12}
    [entry] = sopr.rank(linear_log(50), gain_network(0.3), "fqe", fqe=settings)
    assert "diverged" in entry.flags and entry.value is None


def test_episodes_of_one_step():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=4000), rng.integers(2, size=4000)
    rewards = (states > 0) == actions
    log = sopr.Log.from_arrays(states, actions, rewards, np.ones(4000))
    methods = ["is", "fqe", "dr", "model", "dualdice"]
    for ranking in sopr.rank(log, [lambda s: s > 0, lambda s: s > 9], methods, **SMALL):
        assert [e.value for e in ranking] == pytest.approx([1, 0.5], abs=0.06), ranking.method


def test_each_input_gets_a_soft_step_at_each_of_its_knots():
    found = with_ramps(torch.tensor([[[1.0, 5.0]]]), torch.tensor([[1.0, 4.5], [1.5, 50.0]]))
    assert found.flatten().tolist() == pytest.approx([1, 5, 0, np.tanh(1), -np.tanh(1), -1])


@pytest.mark.parametrize(("size", "knots"), [(50, 4), (51, 3), (127, 1), (128, 0)])
def test_wide_states_get_fewer_knots_and_still_save(size, knots):
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(400, size)), rng.normal(size=400)
    log = sopr.Log.from_arrays(states, actions, 3 * actions, np.ones(400))
    ranker = sopr.train(log, model={"hidden": [8], "steps": 100, "rollouts": 16})
    assert ranker.scorer.state()[1]["source.knots"].shape == (knots, size + 1)
    ranker.save("ranker")
    [entry] = sopr.load("ranker").rank(lambda s: np.ones(len(s)))
    assert entry.details["estimator_value"] == pytest.approx(3, rel=0.05)
