import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

import sopr
from sopr import parallel
from sopr.envs.tasks import chain, mixing
from sopr.experiments import held_out
from sopr.policies.bound import bind
from sopr.zoo import sac
from sopr.zoo.simulator import Simulator

ZOOS = {"Hopper-v5": 3000, "HalfCheetah-v5": 8000, "Walker2d-v5": 3500}
COLLECT = ["collect", "--env", "Pendulum-v1", "--steps", 480, "--snapshots", 12, "--horizon", 10]
COLLECT += ["--episodes", 3, "--set", "collect.hidden=[8]", "--out"]


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(parallel, "cpu_count", lambda: 1)


def test_exact_values_by_hand():
    right, leave = np.tile([0, 1], (5, 1)), np.tile([0, 1], (10, 1))
    assert chain(slip=0).value(right, 10) == 60
    assert chain(slip=0).value(1 - right, 3, gamma=0.5) == 3.5
    assert chain(slip=0.2).value(right, 1) == pytest.approx(0.4)
    assert mixing(slip=0).value(leave, 20) == 2
    assert mixing(slip=0.9).value(leave, 7) == pytest.approx(0.7)
    assert mixing(slip=0.18).transitions[3, 0] == pytest.approx([0.02] * 3 + [0.82] + [0.02] * 6)


@pytest.mark.parametrize("env", ["Chain-v0", "Mixing-v0"])
def test_labels_approach_the_exact_value(env, cli):
    with gym.make(env) as made:
        check_env(made.unwrapped, skip_render_check=True)
        mdp = made.unwrapped.mdp
    np.save("policy.npy", table := np.tile([0.2, 0.8], (len(mdp.initial), 1)))
    options = ["--episodes", 1000, "--gamma", 0.9, "--horizon", 15]
    [row] = cli.json("label", "--env", env, "--out", "out/labels.csv", *options, "policy.npy")[
        "labels"
    ]
    assert (row["policy"], row["episodes"]) == ("../policy.npy", 1000)
    assert abs(row["return"] - mdp.value(table, 15, 0.9)) < 3 * row["stderr"]


def test_labels_agree_with_stable_baselines(cli):
    model = PPO("MlpPolicy", "CartPole-v1", seed=1)
    model.save("model.zip")
    [row] = cli.json("label", "--env", "CartPole-v1", "--out", "labels.csv", "model.zip")["labels"]
    mean, std = evaluate_policy(model, model.get_env(), 100)
    assert abs(row["return"] - mean) < 4 * np.hypot(row["stderr"], std / 10)


def test_record_shares_steps_evenly_and_stores_propensities(cli):
    for name, delta in {"a": 0.1, "b": 0.7}.items():
        np.save(f"{name}.npy", np.tile([delta, 1 - delta], (5, 1)))
    facts = cli.json(
        "record", "--env", "Chain-v0", "--steps", 2010, "--out", "log.h5", "a.npy", "b.npy"
    )
    log = sopr.read_log("log.h5")
    assert (facts["steps"], facts["episodes"], facts["terminals"]) == (2010, 202, 0)
    delta = np.repeat([0.1, 0.7], 1005)
    assert np.exp(log.log_probs) == pytest.approx(np.where(log.actions, 1 - delta, delta))
    assert (1 - log.actions).reshape(2, -1).mean(axis=1) == pytest.approx([0.1, 0.7], abs=0.04)
    assert (log.next_observations[:-1] == log.observations[1:])[~log.timeouts[:-1]].all()


def test_a_recorded_log_depends_on_the_seed_alone(monkeypatch, cli):
    policies = held_out.our_policies("Hopper-v5").paths[:2]
    for name, cores, seed in (("a", 1, 0), ("b", 2, 0), ("c", 1, 1)):
        monkeypatch.setattr(parallel, "cpu_count", lambda cores=cores: cores)
        cli(
            "record",
            "--env",
            "Hopper-v5",
            "--steps",
            300,
            "--seed",
            seed,
            "--out",
            f"{name}.h5",
            *policies,
        )
    a, b, c = (sopr.read_log(f"{name}.h5") for name in "abc")
    assert a == b != c
    [first] = bind(policies[0], a.spaces)
    assert first.log_prob(a.observations[:150], a.actions[:150]) == pytest.approx(a.log_probs[:150])
    assert a.terminals.any()


def test_a_killed_collect_resumes_to_the_same_zoo(cli, monkeypatch):
    rows = cli.json(*COLLECT, "whole")["labels"]
    assert [row["policy"] for row in rows] == [
        f"step_{40 * n:07d}.safetensors" for n in range(1, 13)
    ]

    snapshot = sac._snapshot

    def killed(model, work):
        if model.num_timesteps == 440:
            raise KeyboardInterrupt
        return snapshot(model, work)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(sac, "_snapshot", killed)
        cli(*COLLECT, "resumed")
    assert not Path("resumed/labels.csv").exists()
    cli(*COLLECT, "resumed")
    whole, resumed = (
        {p.name: p.read_bytes() for p in Path(f).iterdir()} for f in ("whole", "resumed")
    )
    assert whole == resumed
    assert "expected this run's seed" in cli.error(*COLLECT, "whole", "--seed", 1)


def test_collect_refuses_discrete_actions_and_other_peoples_folders(cli):
    assert "continuous actions" in cli.error("collect", "--env", "CartPole-v1", "--out", "zoo")
    assert "Nowhere-v0" in cli.error("collect", "--env", "Nowhere-v0", "--out", "zoo")
    Path("labels.csv").write_text("mine")
    assert "found other files" in cli.error(*COLLECT, ".")


@pytest.mark.parametrize("env", ZOOS)
def test_our_zoos_span_untrained_to_good_and_splits_share_no_snapshot(env, capfd):
    labelled, test = held_out.split_zoo(env)
    assert (len(labelled.paths), len(test.paths)) == (40, 10)
    spaces = Simulator(env).spaces()
    observations = np.ones((1, spaces.observation_size), np.float32)
    policies = bind(labelled.paths + test.paths, spaces)
    assert len({policy.act(observations).tobytes() for policy in policies}) == 50
    assert all(policy.distribution(observations) is not None for policy in policies)
    returns = np.append(labelled.labels.values, test.labels.values)
    assert returns[0] < ZOOS[env] / 10 and returns.max() >= ZOOS[env]
    assert json.loads(test.paths[0].with_name("provenance.json").read_text())["run"]["env"] == env
    assert capfd.readouterr() == ("", "")
