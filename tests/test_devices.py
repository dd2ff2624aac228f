"""The CUDA path, against exact values and the CPU's results. Skipped without a GPU."""

import numpy as np
import pytest
import torch

import sopr
from sopr.method import Options
from sopr.selection.methods import METHODS
from sopr.zoo.collect import collect
from sopr.zoo.settings import CollectSettings, LabelSettings
from tests.tasks import gain_network, linear_log, linear_value
from tests.test_network_estimators import GAINS, SMALL, risky_log

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")

KNOWN = np.linspace(-0.1, 0.8, 12)
CANDIDATES = {str(gain): gain_network(gain) for gain in GAINS}


def trained(method, device):
    known, returns = list(map(gain_network, KNOWN)), list(map(linear_value, KNOWN))
    return sopr.train(linear_log(2000), known, returns, method=method, device=device, **SMALL)


def values(ranker):
    return {float(entry.policy): entry.value for entry in ranker.rank(CANDIDATES)}


def test_a_gpu_is_picked_by_itself():
    assert Options().torch_device.type == "cuda"


@pytest.mark.parametrize("method", METHODS)
def test_each_method_agrees_with_the_cpu_and_opens_there(method, tmp_path):
    rankers = {device: trained(method, device) for device in ("cpu", "cuda")}
    found = {device: values(ranker) for device, ranker in rankers.items()}
    assert found["cuda"] == pytest.approx(found["cpu"], rel=0.15)
    assert values(trained(method, "cuda")) == pytest.approx(found["cuda"], rel=1e-4)
    # SOPR draws nothing when it scores. The others draw from the device's own generator.
    tolerance = 1e-3 if method.startswith("sopr") else 0.15
    for device, other in (("cpu", "cuda"), ("cuda", "cpu")):
        rankers[device].save(tmp_path / device)
        moved = values(sopr.load(tmp_path / device, other))
        assert moved == pytest.approx(found[device], rel=tolerance)


@pytest.mark.parametrize("method", ["auto", "fqe", "wdr", "model"])
def test_values_approach_the_truth(method):
    truths = {gain: linear_value(gain) for gain in GAINS}
    assert values(trained(method, "cuda")) == pytest.approx(truths, rel=0.15)


def test_discrete_actions_and_terminals():
    candidates = {"bold": lambda s: np.zeros(len(s)), "careful": lambda s: np.ones(len(s))}
    truths = [sum(0.9**t for t in range(8)), sum(0.5**t for t in range(8))]
    methods = ["auto", "fqe", "wdr", "model", "dualdice"]
    for ranking in sopr.rank(risky_log(), candidates, methods, device="cuda", **SMALL):
        assert [entry.value for entry in ranking] == pytest.approx(truths, rel=0.12), ranking.method


def test_snapshots_that_are_trained_on_a_gpu_open_without_it(tmp_path):
    settings = CollectSettings(1500, snapshots=2)
    collect("Pendulum-v1", tmp_path, settings, LabelSettings(2), Options(device="cuda"))
    states = np.ones((1, 3), np.float32)
    first, last = (sopr.load_policy(p).act(states) for p in sorted(tmp_path.glob("*.safetensors")))
    assert abs(last) <= 2 and first != last
