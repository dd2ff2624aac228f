"""Other people's policies and logs, beside the libraries that own them."""

import io
import json
import pickle
import re
import shutil
import warnings
from pathlib import Path
from zipfile import ZipFile

import gymnasium as gym
import h5py
import numpy as np
import onnxruntime
import pytest
import sb3_contrib
import stable_baselines3
import torch

import sopr
from sopr.policies.load import name_policies
from sopr.policies.pickles import to_array, unpickle
from tests.tasks import REAL, ROOT, needs_real

pytestmark = needs_real
POLICIES = REAL / "policies"


def observations(size):
    return np.random.default_rng(0).normal(0, 0.5, (200, size)).astype(np.float32)


@pytest.mark.parametrize("path", sorted(REAL.glob("datasets/d4rl/*.hdf5")), ids=lambda p: p.stem)
def test_every_d4rl_excerpt(path, cli):
    facts = cli.json("inspect", path)
    with h5py.File(path) as file:
        assert (facts["steps"], facts["observation_size"]) == file["observations"].shape
        assert facts["action_size"] == file["actions"].shape[1]
        assert facts["episodes"] == 2
        assert facts["mean_return"] == pytest.approx(file["rewards"][()].sum() / 2, rel=1e-5)
        assert facts["terminals"] == file["terminals"][()].sum()
        assert facts["propensities"] == ("infos/action_log_probs" in file)


@pytest.mark.parametrize(
    "path", sorted(POLICIES.glob("sb3/*/*/*.zip")), ids=lambda p: f"{p.parts[-3]}-{p.stem}"
)
def test_every_zoo_zip_acts_as_the_librarys_own_network(path):
    """The zips are from the gym era, so the library's network is built from their settings."""
    with ZipFile(path) as archive:
        data = json.loads(archive.read("data"))
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=False)
    name = path.parts[-3].upper()
    algorithm = getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)
    policy = sopr.load_policy(path)
    size = policy.signature.observation_size
    with warnings.catch_warnings(action="ignore"):
        env = gym.make(re.sub("-v3", "-v5", path.stem))
    env.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,))
    options = {
        k: v
        for k, v in data["policy_kwargs"].items()
        if k in ("net_arch", "n_quantiles", "n_critics")
    }
    if "ReLU" in data["policy_kwargs"].get("activation_fn", ""):
        options |= {"activation_fn": torch.nn.ReLU, "net_arch": options["net_arch"][0]}
    kind = "LinearPolicy" if name == "ARS" and "action_net.weight" in weights else "MlpPolicy"
    sde = {"use_sde": True} if data["use_sde"] else {}
    model = algorithm(kind, env, policy_kwargs=options, **sde)
    weights = {
        key.replace("action_net.weight", "action_net.0.weight") if name == "ARS" else key: w
        for key, w in weights.items()
    }
    missing = model.policy.load_state_dict(weights, strict=False).missing_keys
    assert not [key for key in missing if "critic" not in key]

    inputs = seen = observations(size)
    if (statistics := path.parent / path.stem / "vecnormalize.pkl").exists():
        state = unpickle(io.BytesIO(statistics.read_bytes()), statistics).state
        mean, var = (to_array(state["obs_rms"].state[key]) for key in ("mean", "var"))
        seen = np.clip((inputs - mean) / np.sqrt(var + 1e-8), -10, 10).astype(np.float32)
    np.testing.assert_allclose(
        policy.act(inputs), model.predict(seen, deterministic=True)[0], atol=1e-5
    )


@pytest.mark.parametrize("index", [2, 6])
def test_dope_weights_agree_with_dopes_own_graphs(index):
    policy = sopr.load_policy(POLICIES / f"dope/hopper/hopper_online_{index}.pkl")
    path, inputs = POLICIES / f"onnx/hopper_online_{index}.sampler.onnx", observations(11) / 10
    feed = {"observations": inputs, "noise": np.zeros((200, 3), np.float32)}
    expected = onnxruntime.InferenceSession(path).run(["action"], feed)[0]
    graph = sopr.load_policy(path)
    for each in (policy, graph):
        np.testing.assert_allclose(each.act(inputs), expected, atol=1e-5)
    actions = graph.distribution(inputs).sample(np.random.default_rng(0)).clip(-0.9, 0.9)
    ours, theirs = (each.distribution(inputs).log_prob(actions) for each in (policy, graph))
    np.testing.assert_allclose(ours, theirs, atol=1e-2, rtol=1e-3)


def test_the_d3rlpy_policy_saved_on_a_gpu():
    path = POLICIES / "d3rlpy/cql_hopper_500000.d3"
    w = torch.load(io.BytesIO(pickle.loads(path.read_bytes())["torch"]), "cpu")["policy"]
    x = torch.tensor(observations(11))
    for name in ("_encoder._layers.0", "_encoder._layers.2"):
        x = (x @ w[f"{name}.weight"].T + w[f"{name}.bias"]).relu()
    expected = (x @ w["_mu.weight"].T + w["_mu.bias"]).tanh()
    np.testing.assert_allclose(sopr.load_policy(path).act(observations(11)), expected, atol=1e-5)


def test_the_whole_folder_opens_with_its_side_files():
    names = name_policies(POLICIES)
    assert len(names) == 22 + 2 + 1 + len(list(POLICIES.rglob("*.zip")))
    assert all(sopr.load_policy(name).signature.observation_size for name in names)


def test_a_zip_without_its_statistics_is_refused(cli):
    shutil.copy(POLICIES / "sb3/ppo/Hopper-v3_1/Hopper-v3.zip", "alone.zip")
    assert "alone.zip: expected one file of VecNormalize" in cli.error("inspect", "alone.zip")


def test_a_policy_trained_behind_a_time_feature_is_refused(cli):
    path = POLICIES / "sb3/ppo/Walker2d-v3_1"
    message = cli.error("label", "--env", "Walker2d-v5", "--out", "labels.csv", path)
    assert "takes 18 observation values, but Walker2d-v5 has 17" in message
    assert not Path("labels.csv").exists()


def test_the_examples_ranker_ranks_strangers(cli):
    [result] = cli.json(
        "rank", "--ranker", ROOT / "checkpoints/example-ranker", POLICIES / "dope/hopper"
    )["results"]
    assert [row["rank"] for row in result["ranking"]] == list(range(1, 12))
    assert result["ranking"][0]["policy"] != str(POLICIES / "dope/hopper/hopper_online_0.pkl")
