"""`sopr study`."""

from dataclasses import replace
from pathlib import Path

from sopr.cli.flags import Flags, Output, show
from sopr.errors import InputError
from sopr.files import atomic, check_output


def study(
    *configs: Path,
    out: Path = Path("runs/study"),
    flags: Flags = Flags(),
    output: Output = Output(),
) -> None:
    """Measure the estimators' errors on tabular tasks with exact values.

    Example: `sopr study configs/study`

    Parameters
    ----------
    configs
        TOML files with a study table, or folders of them.
    out
        The folder for the plots, one for each config.
    """
    given = [*configs, *filter(None, [flags.config])]
    paths = [
        path
        for each in given
        for path in (sorted(each.glob("*.toml")) if each.is_dir() else [each])
    ]
    if not paths:
        raise InputError("expected a study's TOML file, or a folder of them, found none.")
    output.check(paths)
    horizon = {} if flags.horizon is None else {"horizon": [flags.horizon]}
    stored = [replace(flags, config=path).settings(study=horizon) for path in paths]

    from sopr.experiments.study import StudySettings, run_study
    from sopr.report import page
    from sopr.report.plots import plot_study
    from sopr.report.studies import study_tables
    from sopr.report.terminal import table_text
    from sopr.selection.methods import split_config
    from sopr.settings import parse

    checked = [split_config(config, {"study": StudySettings}) for config in stored]
    check_output(out / f"{paths[0].stem}.png")
    results, texts, parts = [], [], []
    for path, (options, tables) in zip(paths, checked, strict=True):
        result = run_study(path.stem, parse(StudySettings, tables["study"]), options)
        figure, plot = plot_study(result), out / f"{path.stem}.png"
        with atomic(plot) as scratch:
            figure.savefig(scratch, dpi=100)
        results.append(result.to_dict() | {"plot": str(plot)})
        titled = study_tables(result)
        texts += [table_text(*table) for table in titled.items()]
        if output.report:
            parts.append(page.section(result.name, figure=figure))
            parts += [page.section(title, columns=columns) for title, columns in titled.items()]
    output.page("Which method, when", lambda: parts)
    show(output.json, {"results": results}, "\n\n".join([*texts, f"The plots are in {out}."]))
