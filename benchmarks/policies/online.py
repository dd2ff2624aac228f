"""Validation policies from other algorithms: `python -m benchmarks.policies.online ENV...`."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sb3_contrib import TQC
from stable_baselines3 import PPO, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sopr.policies.load import load_policy
from sopr.policies.native import save_policy
from sopr.zoo.simulator import Simulator

# Each run's steps, snapshots and seed. The later ones give strong policies with gaits of their own.
RUNS = {
    "ppo": (400_000, 5, 11),
    "td3": (100_000, 5, 12),
    "tqc": (60_000, 5, 13),
    "ppo_long": (2_400_000, 8, 21),
    "td3_long": (400_000, 8, 22),
    "ppo_far": (800_000, 8, 31),
}
# At the usual discount, Hopper settles for one lunge forward.
FAR = 0.997
LATER = {"Hopper-v5": "far", "HalfCheetah-v5": "long", "Walker2d-v5": "long"}


def make(algorithm: str, env: str, seed: int, gamma: float):
    simulator, fused = Simulator(env), {"fused": True}
    if algorithm == "ppo":
        return PPO(
            "MlpPolicy",
            VecNormalize(make_vec_env(simulator, 16, seed=seed), gamma=gamma),
            gamma=gamma,
            learning_rate=1e-3,
            n_steps=256,
            batch_size=512,
            policy_kwargs={"log_std_init": -1, "optimizer_kwargs": fused},
            seed=seed,
        )
    envs = make_vec_env(simulator, 4)
    common = {"learning_rate": 1e-3, "tau": 0.01, "batch_size": 128, "learning_starts": 2000}
    common["gamma"] = gamma
    common["n_steps"] = 1 if env.startswith("HalfCheetah") else 3
    if algorithm == "td3":
        zero = np.zeros(envs.action_space.shape)
        noise = NormalActionNoise(zero, zero + 0.15)
        network = {"net_arch": [128, 96], "optimizer_kwargs": fused}
        return TD3(
            "MlpPolicy", envs, action_noise=noise, policy_kwargs=network, seed=seed, **common
        )
    network = {"net_arch": [96, 96], "n_quantiles": 10, "optimizer_kwargs": fused}
    return TQC(
        "MlpPolicy",
        envs,
        top_quantiles_to_drop_per_net=1,
        policy_kwargs=network,
        seed=seed,
        **common,
    )


def train(run: str, env: str) -> None:
    steps, snapshots, seed = RUNS[run]
    steps //= 4 if env.startswith("Pendulum") else 1
    out = Path("checkpoints/validation", env)
    paths = [out / f"{run}_{index + 1}.safetensors" for index in range(snapshots)]
    if paths[-1].exists():
        return
    model = make(run[:3], env, seed, FAR if run.endswith("far") else 0.99)
    for path in paths:
        model.learn(steps // snapshots, reset_num_timesteps=False)
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder, "model.zip"))
            if statistics := model.get_vec_normalize_env():
                statistics.save(f"{folder}/model_vecnormalize.pkl")
            policy = load_policy(Path(folder, "model.zip"))
        # The statistics are now part of the policy, and their file is gone.
        origin = {**policy.origin, "normalisation": statistics and "VecNormalize"}
        save_policy(replace(policy, origin=origin), path)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        for each in RUNS:
            if each[4:] in ("", LATER.get(name)):
                train(each, name)
