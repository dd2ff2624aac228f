"""Write tests/data/d3rlpy with the real library, which needs an environment of its own:

uv run --no-project --python 3.12 --with d3rlpy python tests/make_d3rlpy_files.py
"""

from pathlib import Path

import d3rlpy
import numpy as np
import torch
from d3rlpy import algos, preprocessing
from d3rlpy.models import QRQFunctionFactory, VectorEncoderFactory

OUT = Path(__file__).parent / "data" / "d3rlpy"


def dataset(discrete):
    rng = np.random.default_rng(0)
    actions = rng.integers(3, size=30) if discrete else rng.uniform([-2, 0], [3, 1], (30, 2))
    return d3rlpy.dataset.MDPDataset(
        rng.normal(2, 3, (30, 4)).astype(np.float32),
        actions if discrete else actions.astype(np.float32),
        rng.normal(size=30).astype(np.float32),
        terminals=np.isin(np.arange(30), [6, 29]),
        timeouts=np.arange(30) == 19,
    )


def encoder(**options):
    return VectorEncoderFactory([6, 6], **options)


def actor_critic(kind, actor, **options):
    return kind(actor_encoder_factory=actor, critic_encoder_factory=encoder(), **options)


def configs():
    standard = lambda: {"observation_scaler": preprocessing.StandardObservationScaler()}  # noqa: E731
    min_max = lambda: {  # noqa: E731
        "observation_scaler": preprocessing.MinMaxObservationScaler(),
        "action_scaler": preprocessing.MinMaxActionScaler(),
    }
    return {
        "cql": actor_critic(
            algos.CQLConfig, encoder(use_batch_norm=True, dropout_rate=0.2), **min_max()
        ),
        "sac": actor_critic(algos.SACConfig, encoder(activation="gelu"), **standard()),
        "iql": actor_critic(
            algos.IQLConfig,
            encoder(activation="swish"),
            value_encoder_factory=encoder(),
            **min_max(),
        ),
        "awac": actor_critic(algos.AWACConfig, encoder(last_activation="tanh")),
        "td3_plus_bc": actor_critic(
            algos.TD3PlusBCConfig, encoder(use_layer_norm=True), **standard()
        ),
        "bc": algos.BCConfig(
            encoder_factory=encoder(exclude_last_activation=True), policy_type="stochastic"
        ),
        "discrete_bc": algos.DiscreteBCConfig(encoder_factory=encoder(), **standard()),
        "discrete_sac": actor_critic(algos.DiscreteSACConfig, encoder(), **standard()),
        "discrete_cql": algos.DiscreteCQLConfig(
            encoder_factory=encoder(), n_critics=3, **standard()
        ),
        "discrete_dqn": algos.DQNConfig(
            encoder_factory=encoder(),
            q_func_factory=QRQFunctionFactory(n_quantiles=4),
            **standard(),
        ),
        "crr": actor_critic(algos.CRRConfig, encoder()),
    }


def main():
    OUT.mkdir(parents=True, exist_ok=True)
    d3rlpy.seed(0)
    observations = np.random.default_rng(1).normal(2, 6, (40, 4)).astype(np.float32)
    expected = {"observations": observations}
    for name, config in configs().items():
        data, algorithm = dataset(name.startswith("discrete")), config.create()
        algorithm.build_with_dataset(data)
        for scaler in filter(None, (config.observation_scaler, config.action_scaler)):
            scaler.fit_with_transition_picker(data.episodes, data.transition_picker)
        for module in algorithm.impl.modules.get_torch_modules().values():
            for tensor in module.state_dict().values():
                if tensor.is_floating_point():
                    tensor += (0.1 + 0.4 * (tensor.ndim == 2)) * torch.randn_like(tensor)
        algorithm.save(OUT / f"{name}.d3")
        expected[name] = algorithm.predict(observations)
        if name in ("cql", "iql", "awac"):
            expected[f"{name}_std"] = algorithm.sample_action(observations[[0] * 20_000]).std(
                axis=0
            )
    for kind in ("continuous", "discrete"):
        data = dataset(kind == "discrete")
        with (OUT / f"{kind}.h5").open("w+b") as file:
            data.dump(file)
        for key in ("observations", "actions", "rewards"):
            expected[f"{kind}_{key}"] = np.concatenate([getattr(e, key) for e in data.episodes])
    np.savez_compressed(OUT / "expected.npz", **expected)


if __name__ == "__main__":
    main()
