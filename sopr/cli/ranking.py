"""`sopr train`, `sopr update` and `sopr rank`."""

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from sopr.cli.flags import Flags, Output, chosen, show
from sopr.errors import InputError
from sopr.files import check_output

if TYPE_CHECKING:
    from sopr.selection.ranker import Ranker


def train(
    *,
    data: str | None = None,
    labels: Path | None = None,
    method: str | None = None,
    out: Path | None = None,
    flags: Flags = Flags(),
    output: Output = Output(),
) -> None:
    """Train a ranker. With no log, run the built-in Hopper example.

    Example: sopr train --data log.hdf5 --labels labels.csv --out ranker

    Parameters
    ----------
    data
        The log: a file, a Minari folder or id, or a D4RL name.
    labels
        A CSV with the columns policy, and return or rank.
    method
        auto (the default), sopr-t, sopr-mlp, or an estimator.
    out
        The ranker's folder (default: the first free one of ranker, ranker-2, ...).
    """
    if data is None and labels is not None:
        raise InputError("--labels needs --data, the log that the policies are compared on.")
    names = (Path("ranker" if n == 1 else f"ranker-{n}") for n in count(1))
    out = out or next(name for name in names if not name.exists())
    output.check([data, labels, flags.config])
    settings = flags.settings() | chosen(method=method)

    from sopr.policies.load import RANKER_FILE
    from sopr.selection import api

    check_output(out / RANKER_FILE)
    if data is None:
        _example(out, settings, output)
        return
    ranker = api.train(data, labels=labels, **settings)
    _save(ranker, out, output, settings, [data, labels, flags.config])


def update(
    policy: str,
    /,
    *,
    ranker: Path,
    value: Annotated[float, Parameter(name="--return", allow_leading_hyphen=True)],
    stderr: float = 0.0,
    out: Path | None = None,
    output: Output = Output(),
) -> None:
    """Give a saved ranker the return that a policy had in a real trial.

    Example: sopr update --ranker ranker new/b.zip --return 2140 --stderr 35

    Parameters
    ----------
    policy
        The policy that was tried.
    ranker
        A folder that sopr train wrote with the method auto.
    value
        Its mean return.
    stderr
        The standard error of that mean.
    out
        A folder for the updated ranker (default: the same one).
    """
    output.check([policy, ranker])

    from sopr.selection.ranker import load

    folder = ranker.parent if ranker.is_file() else ranker
    _save(load(ranker).update(policy, value, stderr), out or folder, output, {}, [policy])


def _save(
    ranker: Ranker,
    out: Path,
    output: Output,
    settings: dict[str, Any],
    inputs: list[str | Path | None],
) -> None:
    from sopr.report.decision import held_out_sections
    from sopr.report.page import section
    from sopr.report.printable import printable
    from sopr.report.terminal import facts_text

    ranker.save(out)
    facts, notes = {"ranker": str(out), **ranker.facts()}, list(ranker.scorer.notes)
    first = section(lead=f"The {ranker.method} ranker is in {out}.", notes=notes)
    output.page(
        "A trained ranker", lambda: [first, *held_out_sections([ranker])], settings | facts, inputs
    )
    output.table({"predicted": p, "label": y} for p, y in ranker.scorer.held_out.T.tolist())
    brief = {name: fact for name, fact in facts.items() if not isinstance(fact, dict)}
    text = [facts_text(brief), "", *notes, f"The ranker is in {printable(str(out))}."]
    show(output.json, facts | {"notes": notes}, "\n".join(text))


def _example(out: Path, settings: dict[str, Any], output: Output) -> None:
    import numpy as np

    from sopr.experiments import held_out
    from sopr.experiments.metrics import assess_entries
    from sopr.experiments.recipes import recorded_log
    from sopr.report.decision import decision_sections
    from sopr.report.export import ranking_rows
    from sopr.report.page import section
    from sopr.report.printable import printable
    from sopr.report.terminal import ranking_text
    from sopr.report.text import number
    from sopr.selection import api
    from sopr.selection.methods import split_config

    options, _ = split_config(settings)
    labelled, test = held_out.split_zoo(held_out.EXAMPLE_ENV)
    log = recorded_log(held_out.EXAMPLE_ENV, labelled.paths, held_out.LOG_STEPS, options.seed)
    known = labelled.labels
    ranker = api.train(log, labelled.paths, known.values, stderr=known.stderr, **settings)
    ranker.save(out)
    names = [path.name for path in test.paths]
    ranking = ranker.rank(dict(zip(names, test.paths, strict=True)))
    truths = dict(zip(names, test.labels.values.tolist(), strict=True))
    metrics = assess_entries(ranking.entries, np.array([truths[e.policy] for e in ranking]))
    summary = (
        f"On {len(truths)} held-out {held_out.EXAMPLE_ENV} snapshots: "
        f"Spearman {metrics['spearman']:.2f}, regret@1 {metrics['regret@1']:.2f}."
    )
    extra = {"true": [number(truths[entry.policy]) for entry in ranking]}
    output.page(
        "The Hopper example",
        lambda: [*decision_sections([ranking], [ranker], extra), section("The truth", summary)],
        settings | ranker.facts(),
    )
    output.table(row | {"true": truths[row["policy"]]} for row in ranking_rows([ranking]))
    show(
        output.json,
        {"ranker": str(out), **metrics, "true_returns": truths, "results": [ranking.to_dict()]},
        f"{ranking_text(ranking, extra)}\n\n{summary}\nThe ranker is in {printable(str(out))}.",
    )


def rank(
    *candidates: str,
    ranker: Path | None = None,
    data: str | None = None,
    labels: Path | None = None,
    method: list[str] | None = None,
    flags: Flags = Flags(),
    output: Output = Output(),
) -> None:
    """Rank candidates, with a saved ranker or from a log.

    Example: sopr rank --ranker ranker new/

    Or: sopr rank --data log.csv --labels labels.csv --report page.html new/

    Parameters
    ----------
    candidates
        Policy files, folders of them, or package.module:name.
    ranker
        A folder that sopr train wrote.
    data
        The log: a file, a Minari folder or id, or a D4RL name.
    labels
        A CSV with the columns policy, and return or rank.
    method
        auto (the default), sopr-t, sopr-mlp, is, wis, pdis, wpdis, fqe, dr, wdr, model or dualdice.
        May be repeated.
    """
    if not candidates:
        raise InputError("expected at least one candidate: a policy file, or a folder of them.")
    if (ranker is None) == (data is None):
        raise InputError("expected either --ranker DIR or --data LOG, found both or neither.")
    output.check([data, labels, flags.config, *candidates])
    settings = flags.settings()

    from sopr.policies.load import RANKER_FILE
    from sopr.report.decision import decision_sections
    from sopr.report.export import ranking_rows
    from sopr.report.terminal import ranking_text
    from sopr.selection import api
    from sopr.selection.ranker import load

    if ranker is None:
        assert data is not None
        results = api.fit_and_rank(data, candidates, method or [], settings | {"labels": labels})
    else:
        saved = load(ranker, settings.pop("device", "auto"))
        settings.pop("seed", None)
        if fixed := [*settings, *["labels"] * bool(labels), *{*(method or ())} - {saved.method}]:
            raise InputError(
                f"{ranker} was trained already, so {fixed[0]} cannot apply. Use --data."
            )
        results = [(saved, saved.rank(candidates))]
    rankers, rankings = zip(*results, strict=True)
    stored = None if ranker is None else ranker if ranker.is_file() else ranker / RANKER_FILE
    output.page(
        "Which policy to deploy",
        lambda: decision_sections(rankings, rankers),
        settings | {each.method: each.facts() for each in rankers},
        [stored, data, labels, flags.config, *(entry.policy for entry in rankings[0])],
    )
    output.table(ranking_rows(rankings))
    printed = {"results": [ranking.to_dict() for ranking in rankings]}
    show(output.json, printed, "\n\n".join(map(ranking_text, rankings)))
