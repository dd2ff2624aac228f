"""`sopr bench` and `sopr study`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sopr.cli.flags import Flags, Output, Ray, show
from sopr.errors import InputError
from sopr.files import atomic, check_output


def bench(
    file: Path,
    /,
    *,
    out: Path = Path("runs/bench"),
    ray: Ray = None,
    flags: Flags = Flags(),
    output: Output = Output(),
) -> None:
    """Compare methods on policies whose true returns are known. Run it again to resume.

    Example: sopr bench configs/quick.toml --out runs/quick

    Parameters
    ----------
    file
        A TOML config with a bench table.
    out
        The folder for the cells and the plots. Configs can share one.
    """
    output.check([file, flags.config])
    plot = out / f"{file.stem}.png"
    check_output(plot)

    from sopr.settings import merged, read_config

    stored = merged(read_config(file), flags.settings())

    from sopr.cluster import cluster
    from sopr.experiments.bench.run import run_bench
    from sopr.experiments.bench.summary import summarise
    from sopr.report import page
    from sopr.report.benchmarks import bench_rows, bench_tables, plot_bench
    from sopr.report.printable import printable
    from sopr.report.terminal import table_text

    with cluster(ray):
        summary = summarise(run_bench(file, stored, out))
    figure, titled = plot_bench(summary), bench_tables(summary)
    with atomic(plot) as scratch:
        figure.savefig(scratch, dpi=100)
    tables = (page.section(title, columns=columns) for title, columns in titled.items())
    first = page.section(figure=figure, notes=summary["notes"]) if output.report else {}
    output.page("Benchmark", lambda: [first, *tables], stored, [file, flags.config])
    output.table(bench_rows(summary))
    texts = [table_text(*table) for table in titled.items()]
    texts += map(printable, [*summary["notes"], f"The plot is {plot}."])
    show(output.json, summary | {"plot": str(plot)}, "\n\n".join(texts))


def study(
    *configs: Path,
    out: Path = Path("runs/study"),
    ray: Ray = None,
    flags: Flags = Flags(),
    output: Output = Output(),
) -> None:
    """Measure the estimators' errors on tabular tasks with exact values.

    Example: sopr study configs/study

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

    from sopr.cluster import cluster
    from sopr.experiments.study import StudySettings, run_study
    from sopr.report import page
    from sopr.report.plots import plot_study
    from sopr.report.studies import study_tables
    from sopr.report.terminal import table_text
    from sopr.selection.methods import split_config
    from sopr.settings import parse

    checked = [split_config(config, {"study": StudySettings}) for config in stored]
    check_output(out / f"{paths[0].stem}.png")
    results: list[dict[str, Any]] = []
    texts, parts = [], []
    with cluster(ray):
        studies = [
            run_study(path.stem, parse(StudySettings, tables["study"]), options)
            for path, (options, tables) in zip(paths, checked, strict=True)
        ]
    for result in studies:
        figure, plot = plot_study(result), out / f"{result.name}.png"
        with atomic(plot) as scratch:
            figure.savefig(scratch, dpi=100)
        results.append(result.to_dict() | {"plot": str(plot)})
        titled = study_tables(result)
        texts += [table_text(*table) for table in titled.items()]
        if output.report:
            parts.append(page.section(result.name, figure=figure))
            parts += [page.section(title, columns=columns) for title, columns in titled.items()]
    output.page("Which method, when", lambda: parts, flags.settings(), paths)
    output.table({"study": r["name"], **cell} for r in results for cell in r["cells"])
    show(output.json, {"results": results}, "\n\n".join([*texts, f"The plots are in {out}."]))
