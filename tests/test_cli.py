import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sopr
from sopr.envs.tasks import chain
from sopr.experiments import held_out
from sopr.policies.native import save_policy
from sopr.selection import ranker as saving
from tests.tasks import ROOT, gain_network

RELEASED = ROOT / "tests/data/released"


@pytest.fixture
def tabular():
    sopr.write_log(chain().sample(np.full((5, 2), 0.5), 300, 10), "log.hdf5")
    for name, delta in {"a/p.npy": 0.7, "b/p.npy": 0.45}.items():
        Path(name).parent.mkdir()
        np.save(name, np.tile([delta, 1 - delta], (5, 1)))
    return ["rank", "--data", "log.hdf5"]


def test_train_then_rank_without_the_log_or_the_labels(cli, job):
    shutil.copytree(job, "job")
    learn = ["--data", "job/log.hdf5", "--labels", "job/labels.csv", "--config", "job/tiny.toml"]
    assert "The ranker is in ranker." in cli("train", *learn)
    direct = cli.json("rank", *learn, "job/new")
    shutil.rmtree("job/old")
    Path("job/log.hdf5").unlink()
    assert cli.json("rank", "--ranker", "ranker", "job/new") == direct
    [result] = direct["results"]
    assert result["method"] == "auto"
    assert result["ranking"][0]["policy"] == "job/new/good.safetensors"
    assert list(result["ranking"][0])[:8] == [
        "policy",
        "rank",
        "score",
        "value",
        "low",
        "high",
        "p_best",
        "flags",
    ]
    assert cli.json("inspect", "ranker")["labels"] == 12
    assert "gamma cannot apply" in cli.error(
        "rank", "--ranker", "ranker", "--gamma", 0.9, "job/new"
    )


def test_the_example_reports_its_held_out_snapshots_and_keeps_an_earlier_ranker(
    cli, job, monkeypatch
):
    monkeypatch.setattr(held_out, "LOG_STEPS", 2000)
    Path("ranker").mkdir()
    result = cli.json("train", "--config", job / "tiny.toml", "--report", "report.html")
    assert result["ranker"] == "ranker-2" and len(result["results"][0]["ranking"]) == 10
    assert result["spearman"] > 0
    assert "held-out Hopper-v5 snapshots" in Path("report.html").read_text()


def test_a_config_names_the_method_unless_a_flag_does(cli, tabular):
    Path("c.toml").write_text('method = "WIS"')
    for flag, name in (([], "wis"), (["--method", "dr"], "dr")):
        assert cli.json(*tabular, "--config", "c.toml", *flag, "a")["results"][0]["method"] == name
        assert cli.json("train", *tabular[1:], "--config", "c.toml", *flag)["method"] == name
    assert sopr.train("log.hdf5", config="c.toml").method == "wis"


def test_several_methods_and_a_table_that_tells_same_names_apart(cli, tabular):
    results = cli.json(*tabular, "--method", "FQE", "--method", "wis", "./b/p.npy", "a")["results"]
    assert [r["method"] for r in results] == ["fqe", "wis"]
    assert {row["policy"] for row in results[0]["ranking"]} == {"./b/p.npy", "a/p.npy"}
    text = cli(*tabular, Path("a").absolute(), Path("b").absolute())
    assert re.search(r"\n1 +a/p.npy .*\n2 +b/p.npy ", text)
    assert "With no labels, fqe was chosen" in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_name_stays_text_in_the_terminal_and_the_page(cli, tabular):
    name = "[red]<img src=x>$\\frac$\x1b[2J.npy"
    shutil.copy("a/p.npy", name)
    text = cli(*tabular, "--method", "is", "--method", "dr", "--report", "page.html", name, "b")
    page = Path("page.html").read_text()
    assert "[red]<img src=x>" in text and "\x1b" not in text + page
    assert "&lt;img src=x&gt;" in page and "<img src=x" not in page
    ranking = sopr.rank("log.hdf5", [name, "b"], "is")
    ranking.plot().savefig("plot.png")
    assert "&lt;img" in ranking._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "fqq", "a"], "Did you mean 'fqe'?"),
        (["--set", "fqe.stps=1", "a"], "Did you mean 'fqe.steps'?"),
        (["--set", "fqe.steps=0", "a"], "setting fqe.steps: expected greater than 0, found 0"),
        (["--set", "fqee.steps=1", "a"], "Did you mean 'fqe'?"),
        (["--gamma", "1.5", "a"], "setting gamma"),
        (["--gamma", "nan", "a"], "setting gamma"),
        (["--seed", "x", "a"], "--seed"),
        (["--device", "abacus", "a"], "--device"),
        (["--method", "sopr-t", "a"], "learns from labelled policies"),
        (["--config", "none.toml", "a"], "none.toml: expected a TOML file, found no such file"),
        (["--report", "log.hdf5", "a"], "one of this command's inputs"),
        (["a", "gone.npy"], "gone.npy: expected a policy, found no such file"),
        (["a", "a/p.npy"], "twice"),
        ([], "at least one candidate"),
    ],
)
def test_bad_arguments(cli, tabular, arguments, message):
    assert message in cli.error(*tabular, *arguments)


def test_one_bad_candidate_in_a_folder_stops_the_ranking(cli, tabular):
    Path("a/notes.txt").write_text("a side file")
    Path("a/weights.pt").write_text("probably a policy")
    assert "a/weights.pt: expected a policy" in cli.error(*tabular, "a")
    Path("a/weights.pt").unlink()
    np.save("a/short.npy", np.full((3, 2), 0.5))
    assert "a/short.npy: expected whole states from 0 to 2, found 3" in cli.error(*tabular, "a")


def test_policies_that_do_not_fit(cli, job):
    rank = ["rank", "--ranker", RELEASED]
    save_policy(gain_network(np.nan), "nan.safetensors")
    assert "nan.safetensors: expected finite actions" in cli.error(*rank, "nan.safetensors")
    assert "takes 11 observation values, but" in cli.error(*rank, ROOT / "checkpoints/Hopper-v5")
    np.save("table.npy", np.eye(2))
    assert "gives discrete actions" in cli.error(*rank, "table.npy")
    ranker = sopr.load(RELEASED)
    for function, message in {
        lambda s: np.zeros((len(s), 3)): "gives 3 action values",
        lambda s: np.zeros(1): "one action for each",
        lambda s: s["x"]: "raised IndexError",
    }.items():
        with pytest.raises(sopr.InputError, match=message):
            ranker.rank([function])


def test_an_interrupted_save_leaves_the_old_ranker_whole(cli, tabular, monkeypatch):
    train = ["train", "--data", "log.hdf5", "--method", "fqe", "--out", "ranker"]
    cli(*train)
    before = Path("ranker/ranker.safetensors").read_bytes()

    def interrupted(path, data):
        path.write_text("half")
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    with pytest.raises(SystemExit, match="130"):
        cli(*train, "--gamma", 0.5)
    assert [(p.name, p.read_bytes()) for p in Path("ranker").iterdir()] == [
        ("ranker.safetensors", before)
    ]


def test_files_of_format_1_open_whole(cli):
    np.save("x.npy", np.array([[2.0], [-4.0]]))
    cli("act", RELEASED / "policy.safetensors", "--observations", "x.npy", "--out", "a")
    assert np.load("a").tolist() == [[-1], [2]]
    assert cli.json("inspect", RELEASED / "log.hdf5")["mean_return"] == pytest.approx(-8.483292)
    [entry] = sopr.load(RELEASED).rank(RELEASED / "policy.safetensors")
    assert (entry.score, entry.low, entry.high) == pytest.approx(
        (-2.340459, -4.513657, -0.4559592), rel=1e-4
    )
    [entry] = sopr.load(RELEASED / "estimator").rank(np.full((5, 2), 0.5))
    assert entry.value == pytest.approx(9.5110093)
    [entry] = sopr.load(RELEASED / "auto-table").rank(np.full((5, 2), 0.5))
    assert (entry.value, entry.low) == pytest.approx((11.6953002, 10.9238595))
    ranker = sopr.load(RELEASED / "auto")
    assert ranker.facts()["settings"]["headroom"] == 0
    [entry] = ranker.rank(RELEASED / "policy.safetensors")
    assert (entry.value, entry.low) == pytest.approx((-2.5685, -7.4357), rel=0.02)
    ranker.save("again")
    assert list(sopr.load("again").rank(RELEASED / "policy.safetensors")) == [entry]


def test_a_newer_format_asks_for_an_upgrade(cli, tabular, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saving, "VERSION", 3)
        sopr.train("log.hdf5", method="is").save("ranker")
    assert "found 3. Upgrade sopr." in cli.error("rank", "--ranker", "ranker", "a")


@pytest.mark.parametrize("script", ["train", "rank", "collect", "benchmark"])
def test_help_loads_no_numerical_library(script):
    command = [sys.executable, "-X", "importtime", ROOT / f"scripts/{script}.py", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"sopr {script.removesuffix('mark')} " in done.stdout
    assert not re.search(r"\b(torch|numpy)\b", done.stderr)
