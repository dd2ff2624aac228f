from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from sopr.envs.tasks import chain
from sopr.experiments.metrics import regret, spearman
from sopr.experiments.study import StudySettings
from sopr.method import Problem
from sopr.policies.bound import bind
from sopr.selection.advice import Situation, assess, recommend
from sopr.settings import parse, read_config
from tests.tasks import ROOT


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=20))
def test_spearman_with_ties(pairs):
    scores, returns = np.array([(0, 1), (1, 0), *pairs], float).T
    assert spearman(scores, returns) == pytest.approx(
        spearmanr(scores, returns).statistic, abs=1e-12
    )


def test_regret():
    returns = np.array([10.0, 30, 50, 0])
    assert [regret(np.array([3, 2, 1, 0]), returns, k) for k in (1, 2, 3)] == [0.8, 0.4, 0]
    assert regret(np.zeros(4), returns) == 1


def test_the_studys_error_is_the_one_that_theory_gives(cli):
    """One step of Chain without slip pays 2 or 0: IS has variance (2 · 2δ)² / 4 an episode."""
    Path("one.toml").write_text(
        "[study]\ntasks = ['chain']\nslip = [0]\nhorizon = [1]\ndelta = [0.5, 0.9]\nrepeats = 400\n"
        "methods = ['is', 'fqe', 'fqe-linear']\n"
    )
    [result] = cli.json("study", "one.toml", "--out", "plots", "--report", "page.html")["results"]
    mse = {(cell["delta"], cell["method"]): cell["mse"] for cell in result["cells"]}
    assert [mse[0.5, "is"], mse[0.9, "is"]] == pytest.approx([0.01, 0.0324], rel=0.2)
    assert mse[0.9, "fqe"] < 1e-20
    assert mse[0.9, "fqe-linear"] == pytest.approx(0.8**2 + 0.01, rel=0.05)
    assert Path("plots/one.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/study/*.toml")), ids=lambda p: p.stem)
def test_every_shipped_study_runs(cli, path):
    settings = parse(StudySettings, read_config(path)["study"])
    text = cli("study", path, "--set", "study.repeats=1", "--set", "study.episodes=10")
    assert all(f"\n{method} " in text for method in settings.methods)
    assert Path(f"runs/study/{path.stem}.png").exists()


def test_the_situation_is_read_from_the_log():
    log = chain().sample(np.full((5, 2), 0.5), 2000, 10)
    found = assess(
        Problem(log), bind([np.tile([d, 1 - d], (5, 1)) for d in (0.5, 0.2)], log.spaces)
    )
    assert found.mismatch == pytest.approx(np.log(2 * (0.2**2 + 0.8**2)), rel=0.03)
    assert replace(found, mismatch=0) == Situation(0, 10, True, 1, 2000, True)


@pytest.mark.parametrize(
    ("changes", "method", "reason"),
    [
        ({}, "wdr", "enough"),
        ({"mismatch": 0, "horizon": 1000}, "wdr", "enough"),
        ({"horizon": 1000}, "fqe", "too few"),
        ({"mismatch": 0.5}, "fqe", "too few"),
        ({"episodes": 10}, "fqe", "too few"),
        ({"propensities": False}, "fqe", "no propensities"),
        ({"coverage": 0.8}, "fqe", "only 80%"),
        ({"tabular": False}, "model", "deterministic actions"),
    ],
)
def test_the_decision_tree(changes, method, reason):
    chosen, why = recommend(replace(Situation(0.01, 10, True, 1, 100, True), **changes))
    assert chosen == method and reason in why
