"""Whatever is done to a file, it opens or is refused by name."""

import pickle
import shutil
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import sopr
from sopr.policies import sb3
from tests.tasks import ROOT
from tests.test_log_formats import make_log, to_table
from tests.test_policy_formats import Outputs, export

LOGS = ["log.csv", "log.parquet", "log.npz", "log.hdf5"]
POLICIES = ["p.safetensors", "p.zip", "dope.pkl", "p.d3", "p.onnx", "p.npy"]


@pytest.fixture(scope="module")
def samples(tmp_path_factory, job):
    folder = tmp_path_factory.mktemp("samples")
    log = make_log("continuous")
    to_table(log).write_csv(folder / "log.csv")
    to_table(log).write_parquet(folder / "log.parquet")
    np.savez(folder / "log.npz", **log.arrays())
    sopr.write_log(log, folder / "log.hdf5")
    shutil.copy(job / "new/good.safetensors", folder / "p.safetensors")
    shutil.copy(ROOT / "tests/data/d3rlpy/iql.d3", folder / "p.d3")
    shutil.copy(ROOT / "tests/data/released/ranker.safetensors", folder)
    model = A2C(
        "MlpPolicy", VecNormalize(make_vec_env("Pendulum-v1")), policy_kwargs={"net_arch": [2]}
    )
    model.save(folder / "p.zip")
    model.get_env().save(folder / "p.pkl")
    (folder / "dope.pkl").write_bytes(
        pickle.dumps({"last_fc/weight": np.eye(2), "last_fc/bias": np.ones(2)})
    )
    export(Outputs(lambda y: y), folder / "p.onnx")
    np.save(folder / "p.npy", np.eye(2))
    return folder


def opened(name):
    if name == "ranker.safetensors":
        return sopr.load(name).rank(lambda s: -s)
    return (
        sopr.read_log(name)
        if name in LOGS
        else sopr.load_policy("p.zip" if name == "p.pkl" else name)
    )


@pytest.mark.parametrize("name", [*LOGS, *POLICIES, "ranker.safetensors"])
@pytest.mark.parametrize("damage", ["cut", "empty", "missing", "text"])
def test_a_cut_empty_or_missing_file(samples, cli, name, damage):
    whole = (samples / name).read_bytes()
    if damage != "missing":
        Path(name).write_bytes(
            {"cut": whole[: len(whole) // 2], "empty": b"", "text": b"hello\n"}[damage]
        )
    assert name in cli.error("inspect", name)


# HDF5 and Parquet are parsed by their libraries' native code, which is not ours to fuzz.
@pytest.mark.parametrize("name", ["log.csv", "log.npz", *POLICIES, "p.pkl", "ranker.safetensors"])
@given(
    changes=st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=4)
)
def test_changed_bytes(samples, name, changes):
    if name == "p.pkl":
        shutil.copy(samples / "p.zip", ".")
    data = bytearray((samples / name).read_bytes())
    for place, value in changes:
        data[int(place**2 * len(data))] = value
    Path(name).write_bytes(data)
    try:
        assert opened(name) is not None
    except sopr.InputError as error:
        assert name in str(error) or name == "ranker.safetensors"


@pytest.mark.parametrize(
    "key", ["observations", "actions", "rewards", "terminals", "next_observations"]
)
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_values_that_are_not_finite(cli, key, value):
    arrays = {k: v.astype(float) for k, v in make_log("continuous").arrays().items()}
    arrays[key][7] = value
    np.savez("log.npz", **arrays)
    assert f"log.npz: expected finite {key}" in cli.error("inspect", "log.npz")


def test_sizes_past_the_limits_are_refused_before_reading(cli, monkeypatch):
    for name, shape in {"long.h5": (10**9, 1), "wide.h5": (10**6, 10**6)}.items():
        with h5py.File(name, "w") as file:
            for key in ("observations", "actions", "rewards"):
                file.create_dataset(key, shape, "f4", chunks=True)
    assert "200,000,000 steps" in cli.error("inspect", "long.h5")
    assert "at most 32,768 MiB" in cli.error("inspect", "wide.h5")

    monkeypatch.setattr(sb3, "MAX_POLICY_BYTES", 2**20)
    with ZipFile("bomb.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("data", bytes(2**22))
    assert "at most 1 MiB" in cli.error("inspect", "bomb.zip")

    with ZipFile("deep.zip", "w") as archive:
        archive.writestr("data", "[" * 10**6)
    assert "deep.zip" in cli.error("inspect", "deep.zip")
    Path("loop").mkdir()
    Path("loop/again").symlink_to(Path("loop").absolute())
    assert "at most 16 deep" in cli.error("inspect", "loop")


def test_hdf5_cannot_reach_into_another_file(samples, cli):
    with h5py.File("links.h5", "w") as file:
        for key in ("observations", "actions", "rewards", "terminals"):
            file[key] = h5py.ExternalLink(samples / "log.hdf5", key)
    assert "a link to another" in cli.error("inspect", "links.h5")
