"""The manual's examples run, and its table of settings is the code's."""

import ast
import inspect
import json
import re
import shlex
import shutil
from dataclasses import MISSING, fields
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from sopr.experiments.bench.settings import BenchSettings, TaskSettings
from sopr.experiments.study import StudySettings
from sopr.logs.settings import LogSettings
from sopr.method import FLAGS, Options
from sopr.selection.methods import method_tables
from sopr.zoo.settings import TABLES
from tests.tasks import ROOT

INTRODUCTION = """# Settings

Give settings in a TOML file with `--config`, or one by one as `--set fqe.steps=2000`. A flag
overrides `--set`, which overrides the file. In Python they are keywords: `seed=1`,
`fqe={"steps": 2000}` or `config="file.toml"`. A top-level `method` in the file is the method of
`train` and `rank` when none is named.
"""


EXPERIMENTS = {"bench": BenchSettings, "bench.tasks": TaskSettings, "study": StudySettings}


def settings_page():
    tables = {"Top level": Options, "log": LogSettings, **dict(method_tables()), **TABLES}
    lines = [INTRODUCTION]
    for name, kind in (tables | EXPERIMENTS).items():
        lines += [
            f"## {name}\n",
            kind.__doc__ + "\n",
            "| Setting | Default | Meaning |",
            "|---|---|---|",
        ]
        body = ast.parse(inspect.getsource(kind)).body[0].body
        meanings = [b.value.value for a, b in pairwise(body) if isinstance(a, ast.AnnAssign)]
        for field, meaning in zip(fields(kind), meanings, strict=True):
            default = (
                "unset"
                if field.default in (None, (), MISSING)
                else f"`{json.dumps(field.default)}`"
            )
            lines.append(f"| `{field.name}` | {default} | {' '.join(meaning.split())} |")
        lines.append("")
    return "\n".join(lines)


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == settings_page()


def test_every_flag_is_explained():
    assert re.findall(r"(?m)^\| `([a-z-]+)` \|.*\|.*\|$", (ROOT / "docs/results.md").read_text())[
        : len(FLAGS)
    ] == list(FLAGS)


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_examples_run(page, job, cli):
    shutil.copytree(job, ".", dirs_exist_ok=True)
    np.save("X.npy", np.zeros((3, 1)))
    text = (ROOT / page).read_text()
    for command in re.findall(r"(?m)^sopr (.*)", text):
        small = ["--config", "tiny.toml"] * command.startswith("train")
        assert cli(*shlex.split(command, comments=True), *small)
    for code in re.findall(r"(?s)```python\n(.*?)```", text):
        exec(code, {})
    assert Path("ranker/ranker.safetensors").exists()


if __name__ == "__main__":
    (ROOT / "docs/settings.md").write_text(settings_page())
