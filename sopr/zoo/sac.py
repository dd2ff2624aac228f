"""One resumable run of Stable-Baselines3's SAC that leaves snapshots of its actor behind."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env

from sopr.files import atomic
from sopr.method import Options
from sopr.zoo.settings import CollectSettings
from sopr.zoo.simulator import Simulator

_BUFFER = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
_SNAPSHOTS_PER_STRETCH = 10


def make_sac(simulator: Simulator, settings: CollectSettings, options: Options) -> SAC:
    """An untrained SAC model with these settings."""
    return SAC(
        "MlpPolicy",
        make_vec_env(simulator, settings.envs),
        learning_rate=settings.learning_rate,
        buffer_size=min(settings.steps + settings.envs, 1_000_000),
        learning_starts=settings.interval,
        tau=settings.tau,
        n_steps=settings.n_steps,
        stats_window_size=20,
        policy_kwargs={"net_arch": list(settings.hidden), "optimizer_kwargs": {"fused": True}},
        seed=options.seed,
        device=options.torch_device,
    )


def train_sac(
    model: SAC, settings: CollectSettings, seed: int, work: Path, advance: Callable[[int], None]
) -> Iterator[Path]:
    """Train to the end, from the state in `work` if there is one, and yield each actor as it comes.

    Training goes in stretches. Each starts from its own seed and fresh episodes, and ends by
    saving the state, so a killed and resumed run equals one that was never stopped. Learning starts
    after the first snapshot, which is therefore the untrained actor.
    """
    state = work / "state.pt"
    finished = _restore(model, state) if state.exists() else False
    advance(model.num_timesteps)
    yield from (p for p in sorted(work.glob("*.safetensors")) if int(p.stem) <= model.num_timesteps)
    while not finished and model.num_timesteps < settings.steps:
        _start_stretch(model, seed)
        for _ in range(_SNAPSHOTS_PER_STRETCH):
            model.learn(settings.interval, reset_num_timesteps=False)
            yield _snapshot(model, work)
            advance(settings.interval)
            finished = _good_enough(model, settings)
            if finished or model.num_timesteps >= settings.steps:
                break
        _save(model, state, finished)


def _good_enough(model: SAC, settings: CollectSettings) -> bool:
    if settings.until is None or model.num_timesteps < settings.snapshots * settings.interval:
        return False
    recent = [episode["r"] for episode in model.ep_info_buffer or ()]
    return len(recent) == 20 and bool(np.mean(recent) >= settings.until)


def _snapshot(model: SAC, work: Path) -> Path:
    with atomic(path := work / f"{model.num_timesteps:09d}.safetensors") as scratch:
        save_file(model.actor.state_dict(), scratch)
    return path


def _start_stretch(model: SAC, seed: int) -> None:
    buffer = model.replay_buffer
    assert buffer is not None
    if model.num_timesteps:
        # The episodes in flight are cut here, and n-step returns must not run across the cut.
        running = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, running] = buffer.timeouts[buffer.pos - 1, running] = 1
    model.set_random_seed(
        int(np.random.SeedSequence([seed, model.num_timesteps]).generate_state(1)[0])
    )
    model._last_obs = model.ep_info_buffer = None


def _save(model: SAC, path: Path, finished: bool) -> None:
    buffer = model.replay_buffer
    assert buffer is not None
    state = {
        "parameters": model.get_parameters(),
        "log_ent_coef": model.log_ent_coef,
        "buffer": {k: torch.from_numpy(getattr(buffer, k)[: buffer.size()]) for k in _BUFFER},
        "position": (model.num_timesteps, buffer.pos, buffer.full),
        "finished": finished,
    }
    with atomic(path) as scratch:
        torch.save(state, scratch)


def _restore(model: SAC, path: Path) -> bool:
    buffer = model.replay_buffer
    assert buffer is not None
    assert model.log_ent_coef is not None
    state = torch.load(path, weights_only=True, map_location="cpu")
    model.set_parameters(state["parameters"])
    model.log_ent_coef.data.copy_(state["log_ent_coef"])
    for key, rows in state["buffer"].items():
        getattr(buffer, key)[: len(rows)] = rows.numpy()
    model.num_timesteps, buffer.pos, buffer.full = state["position"]
    return bool(state["finished"])
