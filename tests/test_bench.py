import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from sopr import parallel
from sopr.experiments.bench import cells, controls, fingerprint, run
from sopr.experiments.bench.entrants import make_entrants
from sopr.experiments.bench.settings import BenchSettings, TaskSettings
from sopr.experiments.bench.tasks import policy_key
from sopr.experiments.held_out import our_policies, split_zoo
from sopr.experiments.metrics import ceiling, places, stratified_mean
from sopr.experiments.recipes import RECIPES, recorders
from sopr.selection.methods import split_config
from sopr.settings import parse, read_config
from sopr.zoo.settings import LabelSettings
from tests.tasks import ROOT, linear_value

CHAIN = """
[bench]
seeds = 2
methods = ["fqe", "kernel"]
[[bench.tasks]]
env = "Chain-v0"
logs = ["random", "medium"]
steps = [500]
candidates = { I = "offline", II = "held-out" }
"""


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    monkeypatch.setattr(parallel, "cpu_count", lambda: 1)


@pytest.fixture
def own(job):
    """A config that names a user's own log, labels and candidates."""
    shutil.copytree(job, "job")
    gains = {"bad": -0.05, "fair": 0.2, "good": 0.6}
    rows = [f"new/{name}.safetensors,{linear_value(gain)}" for name, gain in gains.items()]
    Path("job/truth.csv").write_text("\n".join(["policy,return", *rows]))
    Path("job/own.toml").write_text(
        '[bench]\nseeds = 1\nmethods = ["auto", "sopr-t", "kernel", "closeness"]\n'
        '[[bench.tasks]]\nlogs = ["log.hdf5"]\nlabels = "labels.csv"\n'
        'candidates = { new = "truth.csv" }\n' + (job / "tiny.toml").read_text()
    )
    return "job/own.toml"


def test_metrics_by_hand():
    assert places(np.array([[0.9, 0.1], [0.9, 0.5], [0.2, 0.3]])).tolist() == [
        [1, 0, 1],
        [2, 0, 0],
        [0, 1, 1],
    ]
    assert stratified_mean(np.array([[1.0, 1.0], [3.0, 3.0]])) == [2, 2, 2]
    assert stratified_mean(np.array([[0.0, 1.0, np.nan]])) == [0.5, 0, 1]
    assert stratified_mean(np.full((2, 2), np.nan)) is None
    assert ceiling(np.arange(5.0), np.zeros(5)) == (1, 0)
    assert abs(ceiling(np.arange(9.0), np.full(9, 1e3))[0]) < 0.1


def test_shared_work_is_charged_once_to_each_that_uses_it(monkeypatch):
    now = [0]
    monkeypatch.setattr(cells.time, "process_time", lambda: now[0])

    def use(problem, name, seconds, inner=None):
        problem.shared(name, lambda: [inner and inner(), now.__setitem__(0, now[0] + seconds)])

    first = cells._Metered(None)
    second = cells._Metered(None, work=first.work, costs=first.costs)
    use(first, "outer", 10, lambda: use(first, "inner", 3))
    assert first.clock() == 13
    use(second, "outer", 10)
    use(second, "inner", 3)
    assert second.clock() == 26


def test_the_recipes():
    returns = np.array([0, 10, 45, 30, 100, 90])
    found = {recipe: recorders(recipe, "abcdef", returns) for recipe in RECIPES}
    assert list(map("".join, found.values())) == ["a", "c", "abc", "ce", "e"]


def test_only_cells_that_changed_are_computed_again(cli):
    Path("b.toml").write_text(CHAIN)
    first = cli.json("bench", "b.toml", "--csv", "b.csv", "--report", "b.html")
    assert (first["cells"], first["computed"]) == (8, 8)
    assert first["results"][0]["methods"][0]["spearman"]["mean"] > 0.8
    assert first["results"][0]["ceiling"] == {"spearman": 1, "regret@1": 0}
    assert {row["method"] for row in csv.DictReader(Path("b.csv").read_text().splitlines())} == {
        "fqe",
        "kernel",
    }
    assert cli.json("bench", "b.toml") == first | {"computed": 0}
    assert max(map(len, cli("bench", "b.toml").splitlines())) <= 80
    for change, computed in {
        'bench.methods=["fqe", "kernel", "wpdis"]': 4,
        "fqe.parameters=state": 4,
        "sopr.steps=3": 0,
        "bench.seeds=3": 4,
    }.items():
        assert cli.json("bench", "b.toml", "--set", change)["computed"] == computed, change
    Path("b.toml").write_text(CHAIN + "labelled = [3, 5]")
    assert cli.json("bench", "b.toml")["computed"] == 8


def test_a_change_to_a_methods_code_makes_only_its_cells_stale(monkeypatch):
    def keys():
        fingerprint.fingerprint.cache_clear()
        return {e.name: e.key for e in make_entrants(BenchSettings(), {}, Path())}

    before, parsed = keys(), fingerprint._parsed
    edited = lambda m: (parsed(m)[0] + "!" * m.endswith(".soap"), parsed(m)[1])  # noqa: E731
    monkeypatch.setattr(fingerprint, "_parsed", edited)
    assert {name for name, key in keys().items() if key != before[name]} == {"auto", "model"}
    fingerprint.fingerprint.cache_clear()


def test_a_killed_run_keeps_its_cells_and_a_failure_counts_against_its_method(cli, monkeypatch):
    Path("b.toml").write_text(CHAIN)
    jobs = iter([run.run_job] * 3)

    def dying(job):
        if (work := next(jobs, None)) is None:
            raise KeyboardInterrupt
        return work(job)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(run, "run_job", dying)
        cli("bench", "b.toml")
    assert cli.json("bench", "b.toml")["computed"] == 5
    with monkeypatch.context() as patch:
        patch.setattr(controls, "_actions", lambda *_: 1 / 0)
        failed = cli.json("bench", "b.toml", "--out", "other")
    kernel = failed["results"][0]["methods"][1]
    assert (kernel["failed"], kernel["spearman"]["mean"], kernel["places"]) == (4, -1, [0, 2])
    assert "kernel failed on Chain-v0 random, seed 0: ZeroDivisionError" in failed["notes"][0]
    assert cli.json("bench", "b.toml", "--out", "other")["computed"] == 4


def test_test_labels_change_the_metrics_and_no_score(cli, own):
    def said(out):
        [result] = cli.json("bench", own, "--out", out)["results"]
        stored = [json.loads(path.read_text()) for path in Path(out, "cells").iterdir()]
        scores = {cell["method"]: cell["sets"]["new"]["policies"] for cell in stored}
        return scores, [method["spearman"]["mean"] for method in result["methods"][:3]]

    scores, correlations = said("a")
    truth = Path("job/truth.csv")
    truth.write_text(truth.read_text().replace(",-", ","))
    assert correlations == [1, 1, 1] and said("b") == (scores, [-1, -1, -1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"truth.csv"', '"labels.csv"', "expected no labelled policy among the candidates"),
        ('"truth.csv"', '"new"', "or an env to measure them in"),
        ('"truth.csv"', '"nwe"', "expected candidates at nwe"),
        ('"log.hdf5"', '"medium"', "expected an env"),
        ('"log.hdf5"', '"gone.hdf5"', "found no such file"),
        ('"kernel"', '"kernal"', "Did you mean 'kernel'?"),
        ("labels =", "lables =", "Did you mean 'bench.tasks.labels'?"),
        ("labels =", "labelled = [13]\nlabels =", "at most 12"),
    ],
)
def test_bad_configs(cli, own, old, new, message):
    Path(own).write_text(Path(own).read_text().replace(old, new))
    assert message in cli.error("bench", own)


def test_a_folder_is_labelled_in_the_simulator_and_an_absent_one_may_be_left_out(cli):
    Path("theirs").mkdir()
    for delta in (0.0, 0.4, 1.0):
        np.save(f"theirs/{delta}.npy", np.tile([delta, 1 - delta], (5, 1)))
    sets = '{ III = "their*", IV = "absent" }\noptional = ["IV"]'
    Path("b.toml").write_text(CHAIN.replace('{ I = "offline", II = "held-out" }', sets))
    summary = cli.json("bench", "b.toml")
    assert [result["test_set"] for result in summary["results"]] == ["III"]
    assert "Test set IV of Chain-v0 is left out" in summary["notes"][0]


@pytest.mark.parametrize("env", ["Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Chain-v0"])
def test_our_sets_share_no_policy_and_only_labelled_ones_record(env):
    labelled, held = split_zoo(env)
    offline, validation = (our_policies(env, name) for name in ("offline", "validation"))
    keys = [policy_key(p) for group in (labelled, held, offline, validation) for p in group.paths]
    assert len(set(keys)) == len(keys) and len(offline.paths) >= 10
    for recipe in RECIPES:
        assert set(recorders(recipe, labelled.paths, labelled.labels.values)) <= {*labelled.paths}


@pytest.mark.parametrize(
    "path", [ROOT / "configs/quick.toml", *ROOT.glob("configs/bench/*")], ids=lambda p: p.stem
)
def test_our_configs_are_sound_and_tune_on_validation_policies_only(path):
    _, tables = split_config(read_config(path), {"bench": BenchSettings, "label": LabelSettings})
    settings = parse(BenchSettings, tables.pop("bench"))
    assert make_entrants(settings, tables, path)
    sets = {
        str(s) for task in settings.tasks for s in parse(TaskSettings, task).candidates.values()
    }
    assert (sets == {"validation"}) == (path.stem == "tuning")
