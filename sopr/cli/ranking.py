"""`sopr train` and `sopr rank`."""

from itertools import count
from pathlib import Path
from typing import Any

from sopr.cli.flags import Flags, Output, show
from sopr.errors import InputError
from sopr.files import check_output


def train(
    *,
    data: str | None = None,
    labels: Path | None = None,
    method: str = "auto",
    out: Path | None = None,
    flags: Flags = Flags(),
    output: Output = Output(),
) -> None:
    """Train a ranker. With no log, run the built-in Hopper example.

    Example: `sopr train --data log.hdf5 --labels labels.csv --out ranker`

    Parameters
    ----------
    data
        The log: a file, a Minari folder or id, or a D4RL name.
    labels
        A CSV with the columns policy, and return or rank.
    method
        sopr-t (which auto means), sopr-mlp, or an estimator.
    out
        The ranker's folder (default: the first free one of ranker, ranker-2, ...).
    """
    if data is None and labels is not None:
        raise InputError("--labels needs --data, the log that the policies are compared on.")
    names = (Path("ranker" if n == 1 else f"ranker-{n}") for n in count(1))
    out = out or next(name for name in names if not name.exists())
    output.check([data, labels, flags.config])
    settings = flags.settings()

    from sopr.policies.load import RANKER_FILE
    from sopr.report import page
    from sopr.report.printable import printable
    from sopr.report.terminal import facts_text
    from sopr.selection import api

    check_output(out / RANKER_FILE)
    if data is None:
        _example(method, out, settings, output)
        return
    ranker = api.train(data, labels=labels, method=method, **settings)
    ranker.save(out)
    facts, notes = {"ranker": str(out), **ranker.facts()}, list(ranker.scorer.notes)
    output.page(
        "A trained ranker", lambda: [page.section(ranker.method, f"Saved in {out}.", notes=notes)]
    )
    text = [facts_text(facts), "", *notes, f"The ranker is in {printable(str(out))}."]
    show(output.json, facts | {"notes": notes}, "\n".join(text))


def _example(method: str, out: Path, settings: dict[str, Any], output: Output) -> None:
    from sopr.experiments import held_out
    from sopr.report import page
    from sopr.report.printable import printable
    from sopr.report.terminal import ranking_text
    from sopr.report.text import number
    from sopr.selection import api
    from sopr.selection.methods import method_name, split_config

    method_name(method)
    options, _ = split_config(settings)
    split = held_out.split_zoo(held_out.EXAMPLE_ENV)
    log = held_out.recorded_log(split.env, split.labelled, held_out.LOG_STEPS, options.seed)
    ranker = api.train(log, split.labelled, split.returns, method=method, **settings)
    ranker.save(out)
    ranking = ranker.rank({path.name: path for path in split.test})
    truths = {
        path.name: float(value) for path, value in zip(split.test, split.test_returns, strict=True)
    }
    metrics = held_out.assess_ranking(ranking, truths)
    summary = (
        f"On {len(truths)} held-out {split.env} snapshots: Spearman {metrics['spearman']:.2f}, "
        f"regret@1 {metrics['regret@1']:.2f}."
    )
    extra = {"true": [number(truths[entry.policy]) for entry in ranking]}
    output.page(
        "The Hopper example",
        lambda: [page.section(lead=summary), page.ranking_section(ranking, extra)],
    )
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

    Examples: `sopr rank --ranker ranker new/` or `sopr rank --data log.csv --method fqe new/`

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

    from sopr.report import page
    from sopr.report.terminal import ranking_text
    from sopr.selection import api
    from sopr.selection.ranker import load

    if ranker is None:
        assert data is not None
        rankings = api.rank(data, candidates, method or ["auto"], labels=labels, **settings)
    else:
        saved = load(ranker, settings.pop("device", "auto"))
        settings.pop("seed", None)
        if fixed := [*settings, *["labels"] * bool(labels), *{*(method or ())} - {saved.method}]:
            raise InputError(
                f"{ranker} was trained already, so {fixed[0]} cannot apply. Use --data."
            )
        rankings = [saved.rank(candidates)]
    output.page("Which policy to deploy", lambda: page.ranking_sections(rankings))
    results = {"results": [ranking.to_dict() for ranking in rankings]}
    show(output.json, results, "\n\n".join(map(ranking_text, rankings)))
