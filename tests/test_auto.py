import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sopr
from sopr.envs.tasks import chain
from sopr.selection.auto.belief import AutoSettings, Belief, Reading, believe
from sopr.selection.auto.draws import CONTENDERS, joint_draws
from sopr.selection.auto.opinions import Opinions
from tests.tasks import ROOT, gain_network, linear_value

GAINS = (0.6, 0.2, -0.05)


@pytest.fixture(scope="module")
def ranker(job):
    return sopr.train(job / "log.hdf5", labels=job / "labels.csv", config=job / "tiny.toml")


def opinions(rng, count):
    parts = rng.random((4, count)) * [[10], [1], [1], [1]]
    return Opinions(*parts, rng.normal(0, 0.1, (count, 4)), rng.normal(0, 0.5, (count, 3)))


def tables(deltas):
    return [np.tile([delta, 1 - delta], (5, 1)) for delta in deltas]


def test_a_forecast_from_one_label_by_hand():
    settings = AutoSettings(
        1, 0.5, own=1, members=0, rough=1, trend=0, shared=0, reach=1, freedom=3
    )
    both = Opinions(
        np.array([10.0, 20.0]),
        np.full(2, 0.5),
        np.zeros(2),
        np.zeros(2),
        np.zeros((2, 1)),
        np.array([[0.0], [1]]),
    )
    belief = Belief(settings, Reading(""), 4.0, both[:1], np.array([13.0]), np.zeros(1))
    # Doubt is 2: the means are 9 and 19, the variances 4, and the correlation 1 / e.
    [centre], [scale], [explained] = belief.forecast(both[1:])
    assert centre == pytest.approx(19 + 4 / np.e, rel=1e-3)
    assert explained == pytest.approx(np.exp(-2), rel=1e-3)
    assert scale == pytest.approx(np.sqrt(7 / 4 * 4 * (1 - np.exp(-2))), rel=1e-3)


@given(st.integers(0, 10**6), st.integers(3, 12))
def test_left_out_and_joint_forecasts_agree_with_single_ones(seed, count):
    rng = np.random.default_rng(seed)
    known, returns, stderr = opinions(rng, count), rng.normal(5, 3, count), rng.random(count)
    belief = believe(AutoSettings(), 10.0, known, returns, stderr)
    others = replace(belief, known=known[1:], returns=returns[1:], stderr=stderr[1:])
    vars(others)["unit"] = belief.unit
    assert belief.left_out()[0] == pytest.approx(others.forecast(known[:1])[0][0])
    new = opinions(rng, 5)
    assert belief.covariance(new).diagonal() == pytest.approx(
        belief.forecast(new)[1] ** 2, rel=1e-5
    )


def test_joint_draws_have_the_covariance():
    covariance = np.array([[4.0, 1.8], [1.8, 1.0]])
    draws = joint_draws(np.array([3.0, -1.0]), covariance, 1e6, 0)
    assert draws.mean(axis=1) == pytest.approx([3, -1], abs=0.1)
    assert np.cov(draws) == pytest.approx(covariance, rel=0.1)


def test_values_are_near_the_truth_and_the_reasons_add_up(ranker, job):
    ranking = ranker.rank(job / "new")
    assert ranking.method == "auto" and ranking.verdict.startswith("Deploy good.safetensors")
    assert [e.value for e in ranking] == pytest.approx(list(map(linear_value, GAINS)), rel=0.03)
    assert sum(entry.p_best for entry in ranking) == pytest.approx(1)
    assert all(e.low < e.value < e.high and not e.flags for e in ranking)
    parts = ("estimator_value", "caution", "labels_shift")
    assert all(e.value == pytest.approx(sum(map(e.details.get, parts))) for e in ranking)
    assert "Why, for the first few" in str(ranking)


def test_a_forecast_does_not_depend_on_order_or_company(ranker):
    def fresh(*gains):
        return ranker.rank({gain: gain_network(gain) for gain in gains})

    together = fresh(0.0, 0.3, 0.5, 40.0)
    for entry, mirrored in zip(together, fresh(40.0, 0.5, 0.3, 0.0), strict=True):
        [alone] = fresh(float(entry.policy))
        assert (alone.value, alone.low) == pytest.approx((entry.value, entry.low), rel=1e-6)
        assert (mirrored.value, mirrored.p_best) == pytest.approx((entry.value, entry.p_best))


def test_a_candidate_far_from_all_evidence_is_flagged_and_vague(ranker):
    found = {e.policy: e for e in ranker.rank({"near": gain_network(0.3), "far": lambda s: s + 30})}
    near, far = found["near"], found["far"]
    assert (near.flags, far.flags) == ([], ["unsupported"])
    returns = ranker.scorer.labels[0]
    assert far.high >= returns.max() + 0.3 * np.ptp(returns)
    assert far.high - far.low > 10 * (near.high - near.low)


def test_one_step_episodes_and_an_action_that_was_never_logged():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=3000), 2 * rng.integers(2, size=3000)
    paid = rng.random(3000) < np.where((states > 0) == (actions > 0), 0.3, 0.1)
    candidates = {
        "fits": lambda s: 2 * (s > 0),
        "fixed": lambda s: 0 * s,
        "new": lambda s: 0 * s + 1,
    }
    log = sopr.Log.from_arrays(states, actions, paid, np.ones(3000))
    found = {e.policy: e for e in sopr.rank(log, candidates, model={"hidden": [32, 32]})}
    assert found["fits"].low < 0.3 < found["fits"].high and found["fits"].rank == 1
    assert found["fixed"].value == pytest.approx(0.2, abs=0.04)
    assert [name for name, entry in found.items() if entry.flags] == ["new"]


def test_twins_are_a_tie_and_not_a_recommendation(ranker):
    ranking = ranker.rank({"a": gain_network(0.5), "b": gain_network(0.5), "c": gain_network(0)})
    assert [entry.near_tie for entry in ranking] == [False, True, False]
    assert "Deploy" not in ranking.verdict


def test_a_saved_ranker_takes_a_label_without_the_log(ranker, job, cli):
    ranker.save("ranker")
    assert sopr.load("ranker").rank(job / "new") == ranker.rank(job / "new")
    assert Path("ranker/curves").is_dir() and "observations" not in ranker.scorer.state()[1]
    good = job / "new/good.safetensors"
    assert cli.json("update", "--ranker", "ranker", good, "--return", -9.5)["labels"] == 13
    [entry] = sopr.load("ranker").rank(good)
    assert entry.value == pytest.approx(-9.5, abs=0.3)
    assert "finite return" in cli.error("update", "--ranker", "ranker", good, "--return", "nan")
    assert "one policy" in cli.error("update", "--ranker", "ranker", job / "new", "--return", 1)
    shutil.copy(ROOT / "tests/data/released/ranker.safetensors", "ranker")
    assert "found sopr-t" in cli.error("update", "--ranker", "ranker", good, "--return", 1)


def test_three_ranks_and_no_labels(job):
    known, small = [gain_network(g) for g in (0.0, 0.3, 0.6)], {"config": job / "tiny.toml"}
    ranked = sopr.train(job / "log.hdf5", known, ranks=[3, 2, 1], **small).rank(job / "new")
    assert [Path(e.policy).stem for e in ranked] == ["good", "fair", "bad"]
    assert all(e.value is e.low is None and e.p_best is not None for e in ranked)
    sopr.train(job / "log.hdf5", **small).save("ranker")
    alone = sopr.load("ranker").rank(job / "new")
    assert [e.value for e in alone] == pytest.approx(list(map(linear_value, GAINS)), rel=0.25)
    assert "no labels to check" in " ".join(alone.notes)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda x: x, "8 labels correct it"),
        (lambda x: 0.01 * x - 3, "not on the scale"),
        (lambda x: 1000 * x, "not on the scale"),
        (lambda x: -x, "far from the estimator"),
    ],
)
def test_labels_that_are_not_the_logs_returns_are_followed(change, note):
    mdp, known, new = chain(), tables(np.linspace(0.05, 0.65, 8)), tables([0.1, 0.3, 0.5])
    returns, truths = (change(np.array([mdp.value(t, 20) for t in x])) for x in (known, new))
    ranking = sopr.train(mdp.sample(tables([0.3])[0], 100, 20), known, returns).rank(new)
    values = [entry.value for entry in sorted(ranking, key=lambda entry: entry.policy)]
    assert values == pytest.approx(truths, abs=0.05 * np.ptp(returns))
    assert note in " ".join(ranking.notes)


def test_a_noisy_label_counts_for_less():
    mdp, known = chain(), tables([0.1, 0.3, 0.5, 0.7])
    log, returns = mdp.sample(tables([0.4])[0], 300, 10), [mdp.value(t, 10) for t in known]
    truth, returns[1] = returns[1], returns[1] + 6
    told = [sopr.train(log, known, returns, stderr=[0, e, 0, 0]).rank(known[1]) for e in (0, 6)]
    assert [each[0].value for each in told] == pytest.approx([truth + 6, truth], abs=0.5)


def test_intervals_on_a_table_cover_about_nine_in_ten():
    mdp, rng, covered = chain(), np.random.default_rng(0), []
    for seed in range(40):
        known, new = (list(rng.dirichlet([1, 1], (count, 5))) for count in (3, 4))
        log = mdp.sample(np.full((5, 2), 0.5), 100, 10, seed)
        ranker = sopr.train(log, known, [mdp.value(table, 10) for table in known])
        for entry in ranker.rank(dict(enumerate(new))):
            covered.append(entry.low <= mdp.value(new[int(entry.policy)], 10) <= entry.high)
    assert 0.83 <= np.mean(covered) <= 0.98


def test_a_log_too_small_to_decide_says_so_and_names_a_trial():
    log = chain().sample(np.full((5, 2), 0.5), 3, 10)
    ranking = sopr.rank(log, list(np.random.default_rng(0).dirichlet([9, 9], (CONTENDERS + 5, 5))))
    assert ranking.verdict.startswith("The log cannot decide.")
    assert ranking.try_next == max(ranking, key=lambda entry: entry.high).policy
    assert f"try {ranking.try_next}." in ranking.verdict
    assert sum(entry.p_best for entry in ranking) == pytest.approx(1)
