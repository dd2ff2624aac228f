from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sopr
from benchmarks.baseline import PlainSopr
from sopr.envs.tasks import chain
from sopr.experiments.metrics import spearman
from sopr.supervised import training
from sopr.supervised.calibration import forecast, to_labels
from sopr.supervised.contrast import describe_labelled
from sopr.supervised.encoder import Dropout, Encoder, moments_of
from sopr.supervised.fit import folds
from sopr.supervised.loss import pairwise_loss
from sopr.supervised.representation import Clusters
from sopr.supervised.settings import SoprSettings
from tests.tasks import gain_network, linear_value


@pytest.fixture(scope="module")
def ranker(job):
    settings = {"labels": job / "labels.csv", "config": job / "tiny.toml"}
    return sopr.train(job / "log.hdf5", method="sopr-t", **settings)


def test_loss_counts_a_tie_as_one_half():
    softplus = lambda x: np.log1p(np.exp(x))  # noqa: E731
    expected = (softplus(-1) + softplus(-3) + (softplus(2) + softplus(-2)) / 2) / 3
    loss = pairwise_loss(torch.tensor([3.0, 2.0, 0.0]), torch.tensor([5.0, 1.0, 1.0]))
    assert loss.item() == pytest.approx(expected)


@pytest.mark.parametrize("at_once", [10**9, 1], ids=["batched", "policy by policy"])
@pytest.mark.parametrize("states", [200, 2200], ids=["blas", "onednn"])
def test_tuned_step_has_the_baselines_scores_and_gradients(monkeypatch, at_once, states):
    monkeypatch.setattr(training, "PAIRS_AT_ONCE", at_once)
    torch.manual_seed(0)
    settings = SoprSettings(dropout=0, high_layers=6)
    tuned, plain = Encoder(7, settings, attend=True), PlainSopr(7, settings)
    renamed = {"scale": "norm.weight", "shift": "norm.bias"}
    twins = {name: plain.get_parameter(renamed.get(name, name)) for name in tuned.state_dict()}
    with torch.no_grad():
        for name, parameter in tuned.named_parameters():
            twins[name].copy_(parameter.add_(0.05 * torch.randn_like(parameter)))
        plain.head.bias.zero_()
    pairs = torch.randn(4, 20, states // 20, 7) + torch.randn(4, 1, 1, 7)
    labels = torch.tensor([0.0, 2.0, 2.0, 1.0])

    expected = plain(pairs.flatten(1, 2), torch.arange(20).repeat_interleave(states // 20))
    pairwise_loss(expected, labels).backward()
    scores, _ = training.backpropagate(tuned, pairs, labels, Dropout())

    torch.testing.assert_close(scores, expected.detach(), atol=1e-5, rtol=1e-5)
    for name, parameter in tuned.named_parameters():
        torch.testing.assert_close(parameter.grad, twins[name].grad, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("attend", [True, False])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2**-7)])
def test_a_large_subset_is_scored_as_in_training(monkeypatch, attend, dtype, tolerance):
    monkeypatch.setattr("sopr.supervised.encoder.quick_dtype", lambda _: dtype)
    torch.manual_seed(0)
    encoder = Encoder(7, SoprSettings(), attend)
    pairs = torch.randn(3, 40, 64, 7) + torch.randn(3, 1, 1, 7)
    with torch.no_grad():
        for parameter in encoder.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        found = encoder(pairs, moments_of(pairs), Dropout())
    expected = encoder(pairs, moments_of(pairs), Dropout()).detach()
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)


def test_a_subset_takes_as_many_states_from_each_cluster():
    members = [np.arange(2), np.arange(2, 50)]
    small, large = Clusters(members, 4).draw(30, np.random.default_rng(0)).swapaxes(0, 1)
    assert (np.sort(small) == [0, 0, 1, 1]).all()
    assert all(len(set(rows)) == 4 for rows in large)
    assert large.min() >= 2 and len(np.unique(large)) > 40


def test_dropout_keeps_the_mean_and_shares_masks_among_policies():
    dropped = Dropout(0.1, torch.Generator().manual_seed(0))("site", torch.ones(2, 1000, 64))
    assert torch.equal(dropped[0], dropped[1])
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.005)
    rectified = Dropout(0.1, torch.Generator().manual_seed(0)).relu("site", torch.ones(2, 1000, 64))
    torch.testing.assert_close(rectified, 0.9 * dropped)


def test_forty_labels_split_into_thirty_and_ten():
    [held] = folds(np.arange(40.0), np.random.default_rng(0))
    assert held.reshape(10, 4).sum(axis=1).tolist() == [1] * 10


@given(st.lists(st.integers(0, 5), min_size=3, max_size=30).filter(lambda x: len(set(x)) > 1))
def test_every_member_has_an_order_to_learn_and_no_policy_is_held_twice(labels):
    labels = np.array(labels, float)
    splits = folds(labels, np.random.default_rng(0))
    assert splits and np.sum(splits, axis=0).max() == 1
    assert all(np.ptp(labels[~held]) for held in splits)


def test_label_units_keep_the_order_through_ties_and_past_the_ends():
    knots = np.array([[0.0, 1.0, 2.0], [10.0, 10.0, 40.0]])
    assert (np.diff(to_labels(np.linspace(-3, 5, 50), knots)) > 0).all()


def test_intervals_cover_nine_in_ten():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        x = rng.normal(size=11)
        y = 5 + 0.7 * x + rng.normal(0, 0.3, 11)
        low, high = forecast(x[0], np.array([x[1:], y[1:]]), y[1:], familiar=True).interval
        covered += low <= y[0] <= high
    assert 870 <= covered <= 930


def test_ranks_new_policies_and_gives_their_values(ranker, job):
    ranking = ranker.rank(job / "new")
    assert [Path(entry.policy).stem for entry in ranking] == ["good", "fair", "bad"]
    assert ranking.best == job / "new/good.safetensors"
    truths = [linear_value(gain) for gain in (0.6, 0.2, -0.05)]
    assert all(e.low < truth < e.high for e, truth in zip(ranking, truths, strict=True))
    assert sum(entry.p_best for entry in ranking) == pytest.approx(1)


def test_a_score_does_not_depend_on_order_or_company(ranker):
    policies = {str(gain): gain_network(gain) for gain in (0.0, 0.3, 0.5, 40.0)}
    together = ranker.rank(policies)
    assert ranker.rank(dict(reversed(policies.items()))) == together
    for entry in together:
        [alone] = ranker.rank({entry.policy: policies[entry.policy]})
        assert alone == replace(entry, rank=1, p_best=1.0, near_tie=False)


def test_a_stranger_is_flagged_and_gets_a_wider_interval(ranker):
    entries = {
        e.policy: e for e in ranker.rank({"near": gain_network(0.3), "far": gain_network(5)})
    }
    near, far = entries["near"], entries["far"]
    assert (near.flags, far.flags) == ([], ["unlike-labelled"])
    assert far.high - far.low > near.high - near.low


def test_the_same_seed_gives_the_same_bytes_and_another_does_not(ranker, job):
    ranker.save("a")
    before = torch.get_rng_state()
    for name, seed in {"b": 0, "c": 1}.items():
        settings = {"labels": job / "labels.csv", "config": job / "tiny.toml", "seed": seed}
        sopr.train(job / "log.hdf5", method="sopr-t", **settings).save(name)
    a, b, c = (Path(name, "ranker.safetensors").read_bytes() for name in "abc")
    assert a == b != c
    assert torch.equal(before, torch.get_rng_state())


def test_a_saved_ranker_ranks_alike_and_has_curves(ranker, job):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    ranker.save("ranker")
    assert sopr.load("ranker").rank(job / "new") == ranker.rank(job / "new")
    losses = EventAccumulator("ranker/curves").Reload().Scalars("loss/training/0")
    assert len(losses) == 30 and losses[-1].value < losses[0].value


@pytest.mark.parametrize("method", ["sopr-t", "sopr-mlp"])
def test_three_ranks_give_an_order_with_a_warning_and_no_values(job, method):
    known = [lambda s, gain=gain: -gain * s for gain in (0.0, 0.3, 0.6)]
    ranker = sopr.train(
        job / "log.hdf5", known, ranks=[3, 2, 1], method=method, config=job / "tiny.toml"
    )
    candidates = [lambda s: -0.05 * s, lambda s: -0.55 * s]
    ranking = ranker.rank(candidates)
    assert ranking.best is candidates[1]
    assert all(e.value is e.low is e.high is None and "few-labels" in e.flags for e in ranking)
    assert "Only 3 labelled policies" in str(ranking)


def test_discrete_actions_on_integer_states(job):
    mdp, rng = chain(), np.random.default_rng(0)
    tables = [np.tile([d, 1 - d], (5, 1)) for d in rng.random(32)]
    values = np.array([mdp.value(table, 30) for table in tables])
    log = mdp.sample(np.full((5, 2), 0.5), 30, 30)
    policies = [sopr.TabularPolicy(table) for table in tables]
    ranker = sopr.train(
        log,
        policies[:24],
        values[:24],
        method="sopr-t",
        config=job / "tiny.toml",
        sopr={"steps": 150},
    )
    scores = [ranker.rank(policy)[0].score for policy in policies[24:]]
    assert spearman(np.array(scores), values[24:]) > 0.8


@pytest.mark.parametrize(
    ("returns", "message"),
    [([1, 1, 1], "all equal"), ([1, 2], "expected 3 labels"), ([1, 2, np.nan], "finite")],
)
def test_unusable_labels_are_refused(job, returns, message):
    with pytest.raises(sopr.InputError, match=message):
        sopr.train(job / "log.hdf5", [gain_network(g) for g in (0, 1, 2)], returns)


def test_the_contrast_leaves_a_policy_out_and_never_sees_a_held_one():
    labels, held = np.arange(10.0), np.arange(10) == 4
    actions = labels.reshape(10, 1, 1).copy()
    described, references = describe_labelled(actions, labels, held, 1)
    others = np.array([0, 1, 2, 3, 5, 6, 7, 8])
    worst, best = (
        np.average(others, weights=range(9, 1, -1)),
        np.average(others, weights=range(1, 9)),
    )
    expected = np.log(((9 - worst) ** 2 + 0.01) / ((9 - best) ** 2 + 0.01))
    assert described[9, 0] == pytest.approx([9, expected])
    actions[4], labels[4] = 100, -5
    assert np.array_equal(describe_labelled(actions, labels, held, 1)[1], references)
