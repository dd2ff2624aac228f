import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

import sopr
from sopr.cli import main
from sopr.policies.native import save_policy
from tests.tasks import gain_network, linear_log, linear_value

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test reads the user's cache or writes into the checkout."""
    monkeypatch.setenv("SOPR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.chdir(tmp_path)


@dataclass
class Command:
    capsys: pytest.CaptureFixture

    def __call__(self, *arguments):
        main([str(argument) for argument in arguments])
        return self.capsys.readouterr().out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def error(self, *arguments):
        """The message of a command that must fail as bad input does."""
        with pytest.raises(SystemExit) as stop:
            self(*arguments)
        printed = self.capsys.readouterr()
        assert stop.value.code == 2
        assert printed.out == ""
        assert printed.err.startswith("error: ")
        assert len(printed.err.splitlines()) <= 3
        return printed.err


@pytest.fixture
def cli(capsys):
    return Command(capsys)


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """A folder with log.hdf5, labels.csv for twelve policies in old/, and three more in new/."""
    folder = tmp_path_factory.mktemp("job")
    sopr.write_log(linear_log(100), folder / "log.hdf5")
    rows = ["policy,return"]
    for index, gain in enumerate(np.linspace(-0.1, 0.8, 12)):
        save_policy(gain_network(gain), folder / f"old/{index}.safetensors")
        rows.append(f"old/{index}.safetensors,{linear_value(gain)}")
    Path(folder, "labels.csv").write_text("\n".join(rows))
    for name, gain in {"bad": -0.05, "fair": 0.2, "good": 0.6}.items():
        save_policy(gain_network(gain), folder / f"new/{name}.safetensors")
    Path(folder, "tiny.toml").write_text(
        "[sopr]\nstates = 64\nclusters = 4\nsteps = 30\nlearning_rate = 2e-3\nsubsets = 2\n"
        "width = 16\n"
        "low_layers = 1\nhigh_layers = 1\nhigh_heads = 2\nhigh_feedforward = 32\n"
        "[model]\nsteps = 200\nhidden = [32, 32]\nrollouts = 64\n"
    )
    return folder
