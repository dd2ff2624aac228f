import base64
import io
import json
import pickle
import warnings
from copy import deepcopy
from pathlib import Path
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from scipy.integrate import trapezoid
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

import sopr
from sopr.policies.load import name_policies
from sopr.policies.native import save_policy
from tests.tasks import ROOT

D3 = ROOT / "tests/data/d3rlpy"
EXPECTED = np.load(D3 / "expected.npz")
SMALL = {"net_arch": [8, 8]}


def make_env(kind):
    if kind == "box":
        return gym.wrappers.RescaleAction(
            gym.make("Pendulum-v1"), np.float32(-0.4), np.float32(1.7)
        )
    return gym.make({"discrete": "CartPole-v1", "states": "FrozenLake-v1"}[kind])


def stirred(model):
    """Untrained output layers are nearly zero, which would hide most mistakes."""
    for name, tensor in model.policy.state_dict().items():
        if tensor.is_floating_point():
            tensor += 0.3 * (torch.rand_like(tensor) if "var" in name else torch.randn_like(tensor))
    return model


def observations_for(model):
    model.observation_space.seed(0)
    return np.array([model.observation_space.sample() for _ in range(100)]).reshape(100, -1)


@pytest.mark.parametrize(
    ("algorithm", "kind", "policy", "options"),
    [
        (PPO, "box", "MlpPolicy", {}),
        (
            PPO,
            "box",
            "MlpPolicy",
            {"policy_kwargs": {"net_arch": [], "share_features_extractor": False}},
        ),
        (
            PPO,
            "box",
            "MlpPolicy",
            {"use_sde": True, "policy_kwargs": {"squash_output": True, "use_expln": True}},
        ),
        (PPO, "states", "MlpPolicy", {}),
        (A2C, "box", "MlpPolicy", {"use_sde": True, "policy_kwargs": {"full_std": False}}),
        (A2C, "discrete", "MlpPolicy", {"policy_kwargs": {"activation_fn": nn.LeakyReLU}}),
        (TRPO, "box", "MlpPolicy", {"policy_kwargs": {"net_arch": {"pi": [5] * 7, "vf": [3]}}}),
        (SAC, "box", "MlpPolicy", {"policy_kwargs": SMALL | {"activation_fn": nn.ELU}}),
        (SAC, "box", "MlpPolicy", {"use_sde": True, "policy_kwargs": SMALL | {"clip_mean": 0.5}}),
        (TQC, "box", "MlpPolicy", {"use_sde": True, "policy_kwargs": SMALL | {"clip_mean": 0.0}}),
        (CrossQ, "box", "MlpPolicy", {"policy_kwargs": SMALL}),
        (TD3, "box", "MlpPolicy", {"policy_kwargs": SMALL}),
        (DDPG, "box", "MlpPolicy", {"policy_kwargs": SMALL | {"activation_fn": nn.Tanh}}),
        (DQN, "discrete", "MlpPolicy", {}),
        (DQN, "states", "MlpPolicy", {}),
        (QRDQN, "discrete", "MlpPolicy", {}),
        (ARS, "box", "LinearPolicy", {}),
        (ARS, "box", "LinearPolicy", {"policy_kwargs": {"squash_output": True, "with_bias": True}}),
        (ARS, "box", "MlpPolicy", {"policy_kwargs": SMALL}),
        (ARS, "box", "MlpPolicy", {"policy_kwargs": {"net_arch": []}}),
        (ARS, "box", "MlpPolicy", {"policy_kwargs": SMALL | {"squash_output": False}}),
        (ARS, "discrete", "MlpPolicy", {}),
    ],
)
def test_a_zip_acts_as_its_model_does(algorithm, kind, policy, options):
    model = stirred(algorithm(policy, make_env(kind), seed=0, **deepcopy(options)))
    model.save("model.zip")
    observations = observations_for(model)
    observations = observations if kind == "states" else observations / 3
    expected, _ = model.predict(
        observations.reshape(-1, *model.observation_space.shape), deterministic=True
    )
    loaded, live = sopr.load_policy("model.zip"), sopr.load_policy(model)
    save_policy(loaded, "model.safetensors")
    for each in (loaded, live, sopr.load_policy("model.safetensors")):
        np.testing.assert_allclose(each.act(observations), expected, atol=2e-6)
    ours, theirs = loaded.distribution(observations), live.distribution(observations)
    assert (ours is None) == (theirs is None) == (algorithm in (TD3, DDPG, DQN, QRDQN, ARS))
    if ours is not None:
        actions = theirs.sample(np.random.default_rng(0))
        np.testing.assert_allclose(
            ours.log_prob(actions), theirs.log_prob(actions), atol=1e-3, rtol=1e-4
        )


@pytest.mark.parametrize("algorithm", [SAC, PPO])
def test_probabilities_sum_to_one_and_match_the_samples(algorithm):
    stirred(algorithm("MlpPolicy", make_env("box"), seed=0, policy_kwargs=dict(SMALL))).save(
        "model.zip"
    )
    low, high = np.float32(-0.4), np.float32(1.7)
    grid = np.linspace(low, high, 40_001, dtype=np.float32)
    distribution = sopr.load_policy("model.zip").distribution(np.zeros((len(grid), 3)))
    odds = np.exp(distribution.log_prob(grid[:, None]))
    at_bounds = odds[[0, -1]] * (algorithm is PPO)
    assert trapezoid(odds[1:-1], grid[1:-1]) + at_bounds.sum() == pytest.approx(1, abs=2e-3)
    mean = trapezoid((odds * grid)[1:-1], grid[1:-1]) + at_bounds @ [low, high]
    assert distribution.sample(np.random.default_rng(0)).mean() == pytest.approx(mean, abs=0.015)


@pytest.mark.parametrize("algorithm", [A2C, SAC])
def test_a_checkpoint_folder_works_as_it_lies(algorithm, cli):
    env = VecNormalize(make_vec_env("Pendulum-v1", seed=0), clip_obs=1.5)
    model = stirred(algorithm("MlpPolicy", env, seed=0, policy_kwargs=dict(SMALL)))
    model.learn(40, CheckpointCallback(20, "run", save_vecnormalize=True, save_replay_buffer=True))
    assert list(name_policies("run")) == ["run/rl_model_20_steps.zip", "run/rl_model_40_steps.zip"]
    observations = observations_for(model)
    for steps in (20, 40):
        path, statistics = (
            f"run/rl_model_{steps}_steps.zip",
            f"run/rl_model_vecnormalize_{steps}_steps.pkl",
        )
        saved = algorithm.load(path, VecNormalize.load(statistics, make_vec_env("Pendulum-v1")))
        expected, _ = saved.predict(saved.get_env().normalize_obs(observations), deterministic=True)
        for source in (path, saved):
            np.testing.assert_allclose(
                sopr.load_policy(source).act(observations), expected, atol=2e-6
            )
        assert statistics in cli.json("inspect", path)["normalisation"]
    Path(statistics).unlink()
    assert f"{path}: expected one file of VecNormalize statistics" in cli.error("inspect", "run")


def test_a_neighbours_statistics_are_not_applied():
    A2C("MlpPolicy", "Pendulum-v1").learn(5).save("plain.zip")
    SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=dict(SMALL)).save("sac.zip")
    normalised = A2C("MlpPolicy", VecNormalize(make_vec_env("Pendulum-v1"))).learn(5)
    normalised.save("normalised.zip")
    normalised.get_env().save("vec_normalize.pkl")
    assert sopr.load_policy("plain.zip").facts["normalisation"] is None
    assert "vec_normalize.pkl" in sopr.load_policy("normalised.zip").facts["normalisation"]
    with pytest.raises(sopr.InputError, match="may belong to"):
        sopr.load_policy("sac.zip")
    with pytest.raises(sopr.InputError, match="VecNormalize wrapper"):
        sopr.load_policy(A2C.load("normalised.zip"))


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class DoublingFlattenExtractor(Doubling):
    pass


@pytest.mark.parametrize(
    ("algorithm", "policy", "options"),
    [
        (RecurrentPPO, "MlpLstmPolicy", {"lstm_hidden_size": 4}),
        (MaskablePPO, "MlpPolicy", {}),
        (PPO, "MlpPolicy", {"features_extractor_class": Doubling}),
        (PPO, "MlpPolicy", {"features_extractor_class": DoublingFlattenExtractor}),
        (PPO, "MlpPolicy", {"activation_fn": lambda: nn.LeakyReLU(0.3)}),
        (PPO, "MlpPolicy", {"activation_fn": nn.PReLU}),
    ],
)
def test_a_network_that_cannot_be_rebuilt_is_refused_with_the_way_round(
    algorithm, policy, options, cli
):
    algorithm(policy, "CartPole-v1", policy_kwargs=options).save("model.zip")
    message = cli.error("inspect", "model.zip")
    assert "model.zip" in message and "ONNX" in message


@pytest.mark.parametrize("name", sorted(p.stem for p in D3.glob("*.d3") if p.stem != "crr"))
def test_a_d3rlpy_policy_acts_as_the_library_did(name):
    policy, observations = sopr.load_policy(D3 / f"{name}.d3"), EXPECTED["observations"]
    assert np.ptp(EXPECTED[name]) > 0
    np.testing.assert_allclose(policy.act(observations), EXPECTED[name], atol=1e-5)
    if f"{name}_std" in EXPECTED:
        samples = policy.distribution(observations[[0] * 20_000]).sample(np.random.default_rng(0))
        np.testing.assert_allclose(samples.std(axis=0), EXPECTED[f"{name}_std"], rtol=0.05)


def test_a_d3rlpy_policy_that_searches_its_critic_is_refused(cli):
    assert "the algorithm crr" in cli.error("inspect", D3 / "crr.d3")


def export(module, path, batch=1, **options):
    with warnings.catch_warnings(action="ignore"):
        example = torch.zeros(3) if batch is None else torch.zeros(batch, 3)
        torch.onnx.export(module, (example,), path, input_names=["x"], dynamo=False, **options)


class Outputs(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.function = nn.Linear(3, 2), function

    def forward(self, x):
        return self.function(self.layer(x))


@pytest.mark.parametrize(
    ("function", "batch", "options"),
    [
        (torch.tanh, 1, {}),
        (torch.tanh, 7, {}),
        (torch.tanh, None, {}),
        (torch.tanh, 2, {"dynamic_axes": {"x": {0: "batch"}}}),
        (lambda y: y.argmax(-1), 1, {}),
        (lambda y: (y.sum(-1), y.tanh()), 1, {"output_names": ["value", "action"]}),
    ],
)
def test_onnx_graphs(function, batch, options):
    module = Outputs(function)
    export(module, "policy.onnx", batch, **options)
    observations = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)
    expected = module(torch.tensor(observations))
    expected = expected[1] if isinstance(expected, tuple) else expected
    policy = pickle.loads(pickle.dumps(sopr.load_policy("policy.onnx")))
    np.testing.assert_allclose(policy.act(observations), expected.detach(), atol=1e-6)


def test_an_onnx_graph_that_samples_is_refused(cli):
    export(Outputs(lambda y: y + torch.randn_like(y)), "policy.onnx")
    assert "deterministic" in cli.error("inspect", "policy.onnx")


def test_a_module_is_run_for_inference_and_left_as_it_was():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)).double()
    actions = sopr.load_policy(module).act(np.ones((5, 3), np.float32))
    assert module.training and module[1].num_batches_tracked == 0
    np.testing.assert_allclose(actions, module.eval()(torch.ones(5, 3).double()).detach())


def test_an_import_name_on_the_command_line(cli):
    Path("my_policies.py").write_text("def double(observations):\n    return 2 * observations\n")
    np.save("x.npy", np.array([[1.5, 2.0]]))
    cli("act", "my_policies:double", "--observations", "x.npy", "--out", "a.npy")
    assert np.load("a.npy").tolist() == [[3, 4]]
    assert "my_policies:triple" in cli.error("inspect", "my_policies:triple")


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_dope_pickles_of_every_protocol(protocol):
    rng = np.random.default_rng(0)
    shapes = {"fc0": (5, 3), "fc1": (4, 5), "last_fc": (2, 4), "last_fc_log_std": (2, 4)}
    weights = {f"{k}/weight": np.asfortranarray(rng.normal(size=s)) for k, s in shapes.items()}
    weights |= {f"{k}/bias": rng.normal(size=s[0]).astype(">f4") for k, s in shapes.items()}
    Path("policy.pkl").write_bytes(pickle.dumps(weights, protocol))
    x = observations = rng.normal(size=(6, 3))
    for name in ("fc0", "fc1"):
        x = np.maximum(x @ weights[f"{name}/weight"].T + weights[f"{name}/bias"], 0)
    expected = np.tanh(x @ weights["last_fc/weight"].T + weights["last_fc/bias"])
    np.testing.assert_allclose(
        sopr.load_policy("policy.pkl").act(observations), expected, atol=1e-5
    )


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def torch_bytes(value, zipped=True):
    torch.save(value, buffer := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def rewrite_zip(path, **members):
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | members
    with ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def test_weights_in_the_format_from_before_pytorch_1_6():
    model = stirred(PPO("MlpPolicy", "Pendulum-v1"))
    model.save("old.zip")
    rewrite_zip("old.zip", **{"policy.pth": torch_bytes(model.policy.state_dict(), zipped=False)})
    observations = observations_for(model)
    expected, _ = model.predict(observations, deterministic=True)
    np.testing.assert_allclose(sopr.load_policy("old.zip").act(observations), expected, atol=1e-6)


def test_no_code_from_a_file_runs(cli):
    for name in ("new", "old", "stats", "data"):
        PPO("MlpPolicy", "Pendulum-v1").save(f"{name}.zip")
    rewrite_zip("new.zip", **{"policy.pth": torch_bytes({"w": Trap()})})
    rewrite_zip("old.zip", **{"policy.pth": torch_bytes({"w": Trap()}, zipped=False)})
    for name in ("stats_vecnormalize.pkl", "policy.pkl", "outer.d3"):
        Path(name).write_bytes(pickle.dumps(Trap()))
    inner = pickle.loads((D3 / "cql.d3").read_bytes()) | {"torch": torch_bytes(Trap())}
    Path("inner.d3").write_bytes(pickle.dumps(inner))
    np.save("table.npy", np.array([Trap()]))
    np.savez("log.npz", observations=np.array([Trap()]))
    for name in (
        "new.zip",
        "old.zip",
        "stats.zip",
        "policy.pkl",
        "outer.d3",
        "inner.d3",
        "table.npy",
        "log.npz",
    ):
        assert Path(name).stem in cli.error("inspect", name)

    with ZipFile("data.zip") as archive:
        data = json.loads(archive.read("data"))
    data["action_space"][":serialized:"] = base64.b64encode(pickle.dumps(Trap())).decode()
    rewrite_zip("data.zip", data=json.dumps(data))
    assert cli.json("inspect", "data.zip")["action_size"] == 1
    assert not Path("ran").exists()
