from dataclasses import replace

import numpy as np
import pytest
import torch

import sopr
from sopr.estimators.learn_dynamics import dynamics_of
from sopr.estimators.networks import Networks, descend
from sopr.estimators.soap import Soap
from sopr.experiments.held_out import our_policies
from sopr.logs.log import Spaces
from sopr.method import Problem
from sopr.policies.bound import bind
from sopr.policies.layers import ACTIVATIONS, Layer
from sopr.policies.together import together
from tests.tasks import gain_network

SMALL = {"model": {"hidden": [32, 32], "steps": 300, "rollouts": 64}, "behaviour": {"steps": 50}}


def cliff_log(with_next):
    """Each step pays 1 and moves the first value by the action. Past 5, the episode ends."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(200):
        state = np.array([0.0, rng.normal()])
        for step in range(40):
            action = rng.uniform(-0.3, 0.7)
            following = np.array([state[0] + action, 0.9 * state[1] + rng.normal(0, 0.3)])
            rows.append((state, action, 1.0, following[0] > 5, step == 39, following))
            if (state := following)[0] > 5:
                break
    return sopr.Log.from_arrays(*[np.array(x) for x in zip(*rows, strict=True)][: 5 + with_next])


@pytest.mark.parametrize("with_next", [True, False])
def test_the_wall_is_found_and_ends_episodes_at_any_speed(with_next):
    log = cliff_log(with_next)
    model, _ = dynamics_of(Problem(log, tables=SMALL))
    assert (model.walls.abs() < 1e20).tolist() == [[False, False], [True, False]]
    assert model.scale()[0].undo(model.walls)[1, 0] == pytest.approx(5, abs=0.02)
    assert model.noise[0, :2].max() > 0.95
    speeds = {v: lambda s, v=v: np.full(len(s), v) for v in (0.0, 0.45, 2.0)}
    values = [entry.value for entry in sopr.rank(log, speeds, "model", **SMALL)]
    assert values == pytest.approx([40, 12, 3], abs=0.3)


def test_auto_simulates_as_long_as_the_best_label_needs():
    whole = cliff_log(True)
    kept = whole.lengths < 30
    kept[np.argmax(whole.lengths == 30)] = True
    ended = np.repeat(kept, whole.lengths)
    log = sopr.Log.from_arrays({key: array[ended] for key, array in whole.arrays().items()})
    known = [lambda s, v=v: np.full(len(s), v) for v in (0.051, 0.26, 0.45)]
    ranker = sopr.train(log, known, [99, 20, 12], **SMALL)
    assert ranker.facts()["source"]["horizon"] == 99
    assert ranker.rank(lambda s: np.full(len(s), 0.101))[0].value == pytest.approx(50, abs=3)
    endless = ranker.rank(lambda s: np.zeros(len(s)))
    assert endless[0].high > 190 and "Give --horizon" in endless.notes[-1]


def test_soap_beats_adam_on_a_badly_conditioned_regression():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(1, 256, 8, generator=generator)
    y, mixing = x[..., :2], torch.eye(8) * 0.05 + 1

    def error(network):
        return (network(x @ mixing) - y).square().mean()

    ours, plain = (Networks(1, (8, 2), generator, alike=True) for _ in range(2))
    optimiser = Soap([*ours.weights], [*ours.biases], 0, torch.float32, generator)
    for step in descend(plain, lambda: error(plain), generator, 0.3, 300, ""):
        ours.zero_grad()
        error(ours).backward()
        optimiser.step(0.3 * min(1, 2 * (1 - step / 300)))
    assert error(ours) < min(1e-3, error(plain) / 100)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("operation", [*ACTIVATIONS, "layer_norm", "affine", "clip"])
def test_every_layer_runs_together_without_a_warning(operation):
    tensors = () if operation in ACTIVATIONS else (torch.tensor([-0.5]), torch.tensor([0.7]))
    networks = [replace(gain_network(gain), body=[Layer(operation, tensors)]) for gain in (1, 2)]
    policies, states = bind(networks, Spaces(1, 1, False, "")), np.float32([[-2], [0.3]])
    alone = [policy.act(states) for policy in policies]
    np.testing.assert_allclose(together(policies)(np.stack([states] * 2)), alone, atol=1e-6)


def test_policies_run_together_act_as_each_does_alone():
    paths = [
        *our_policies("Hopper-v5", "validation").paths,
        *our_policies("Hopper-v5", "offline").paths,
    ]
    policies = bind([*paths, lambda s: s[:, :3]], Spaces(11, 3, False, "the log"))
    states = np.random.default_rng(0).normal(0, 0.3, (len(policies), 7, 11)).astype(np.float32)
    alone = [policy.deployed(own) for policy, own in zip(policies, states, strict=True)]
    np.testing.assert_allclose(together(policies)(states), alone, atol=1e-4)
    broken = bind({"fine": gain_network(1), "nan": gain_network(np.nan)}, Spaces(1, 1, False, ""))
    with pytest.raises(sopr.InputError, match="nan: expected finite actions"):
        together(broken)(np.ones((2, 3, 1), np.float32))
