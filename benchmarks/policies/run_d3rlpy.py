"""Train one d3rlpy algorithm, and leave its actors in a folder. Runs in d3rlpy's own environment.

Usage: run_d3rlpy.py LOG ALGORITHM HIDDEN ACTIVATION SEED OUT STEPS...
"""

import json
import sys

import d3rlpy
import h5py
import numpy as np
import torch
from d3rlpy.models import VectorEncoderFactory

log, algorithm, hidden, activation, seed, out, *stops = sys.argv[1:]
torch.set_num_threads(1)
torch.distributions.Distribution.set_default_validate_args(False)
d3rlpy.seed(int(seed))
with h5py.File(log) as file:
    keys = ("observations", "actions", "rewards", "terminals", "timeouts")
    arrays = {key: file[key][:] for key in keys}
arrays["actions"] = arrays["actions"].clip(-0.999, 0.999)
dataset = d3rlpy.dataset.MDPDataset(**arrays)
critic = VectorEncoderFactory([64, 64])
common = {
    "actor_encoder_factory": VectorEncoderFactory(json.loads(hidden), activation),
    "critic_encoder_factory": critic,
    "actor_learning_rate": 1e-4 if algorithm != "crr" else 5e-4,
    "critic_learning_rate": 1e-3,
    "batch_size": 128,
    "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler(),
}
config = {
    "crr": lambda: d3rlpy.algos.CRRConfig(**common),
    "cql": lambda: d3rlpy.algos.CQLConfig(
        **common,
        n_action_samples=2,
        alpha_learning_rate=0,
        conservative_weight=10,
        initial_temperature=0.1,
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(0.1),
    ),
    "bear": lambda: d3rlpy.algos.BEARConfig(
        **common,
        imitator_encoder_factory=critic,
        imitator_learning_rate=1e-3,
        n_target_samples=2,
        mmd_sigma=2,
        initial_alpha=30,
        alpha_learning_rate=0,
        warmup_steps=0,
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(0.01),
    ),
}[algorithm]()
learner = config.create()
learner.build_with_dataset(dataset)
scaler, actor = learner.observation_scaler, learner.impl.policy
scaler.fit_with_transition_picker(dataset.episodes[::4], dataset.transition_picker)

# As in the CQL and BEAR papers' own code, the actor imitates the log before a critic guides it.
states = scaler.transform(torch.tensor(arrays["observations"]))
actions = torch.tensor(arrays["actions"])
optimiser = torch.optim.Adam(actor.parameters(), 2e-3, fused=True)
for _ in range(3000):
    rows = torch.randint(len(states), (256,))
    output = actor(states[rows])
    optimiser.zero_grad()
    error = (output.squashed_mu - actions[rows]).square().mean()
    (error + 0.01 * (output.logstd + 1.5).square().mean()).backward()
    optimiser.step()

epochs = learner.fitter(
    dataset,
    n_steps=int(stops[-1]),
    n_steps_per_epoch=500,
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
    save_interval=10**9,
)
for epoch, _ in epochs:
    if str(epoch * 500) in stops:
        weights = {name: t.numpy() for name, t in actor.state_dict().items()}
        np.savez(
            f"{out}/{epoch * 500}.npz", mean=scaler.mean, std=scaler.std + scaler.eps, **weights
        )
