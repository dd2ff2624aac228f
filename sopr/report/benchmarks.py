"""A benchmark's summary as tables and a plot."""

from collections.abc import Iterator, Mapping
from typing import Any

from matplotlib.figure import Figure

from sopr.report.printable import printable

type Summary = Mapping[str, Any]
type Columns = dict[str, list[str]]

_COLUMNS = {
    "regret@1": "regret@1",
    "regret@3": "@3",
    "value_error": "error",
    "coverage": "covered",
}
_TRUST = ("width", "flagged_error", "unflagged_error", "advised", "top_3", "random_3")
_METHODS_ACROSS = 6


def _title(result: Summary) -> str:
    return ", ".join(filter(None, [result["group"], f"test set {result['test_set']}"]))


def _mean(method: Summary, metric: str, digits: int = 2) -> str:
    return f"{method[metric]['mean']:.{digits}f}" if metric in method else "–"


def _overall(methods: list[Summary]) -> Columns:
    columns = {
        "method": [printable(m["method"]) for m in methods],
        "Spearman (90%)": [
            "{mean:.2f} ({low:.2f}, {high:.2f})".format(**m["spearman"]) for m in methods
        ],
        **{name: [_mean(m, metric) for m in methods] for metric, name in _COLUMNS.items()},
        "CPU s": [_mean(m, "seconds", 0) for m in methods],
    }
    failed = [str(m["failed"] or "") for m in methods]
    return columns | ({"failed": failed} if any(failed) else {})


def bench_tables(summary: Summary) -> dict[str, Columns]:
    """For each test set: the means, the places, each task's correlation, and how trust fared."""
    tables = {}
    for result in summary["results"]:
        title, methods = _title(result), result["methods"]
        limit = ""
        if result["ceiling"]:
            limit = ". Label noise allows {spearman:.2f} and {regret@1:.2f}".format(
                **result["ceiling"]
            )
        tables[f"{title}: means over {len(result['tasks'])} tasks{limit}"] = _overall(methods)
        names = {"method": [printable(m["method"]) for m in methods]}
        if len(result["tasks"]) > 1:
            tables[f"{title}: tasks on which each came 1st, 2nd, ..."] = names | {
                str(place + 1): [str(m["places"][place] or "") for m in methods]
                for place in range(min(len(methods), 12))
            }
            for start in range(0, len(methods), _METHODS_ACROSS):
                tables[f"{title}: Spearman by task{f', from method {start + 1}' * bool(start)}"] = {
                    "task": list(map(printable, result["tasks"])),
                    **{
                        printable(m["method"]): [_mean(task, "spearman") for task in m["by_task"]]
                        for m in methods[start : start + _METHODS_ACROSS]
                    },
                }
        if advising := [m for m in methods if "advised" in m]:
            tables[f"{title}: interval width, value error, and regret after 3 trials"] = {
                "method": [printable(m["method"]) for m in advising],
                **{
                    metric.removesuffix("_error").replace("_", " "): [
                        _mean(m, metric, 3) for m in advising
                    ]
                    for metric in _TRUST
                },
            }
    return tables


def bench_rows(summary: Summary) -> Iterator[dict[str, Any]]:
    """One row for each test set, method, task and metric."""
    for result in summary["results"]:
        for method in result["methods"]:
            for task, metrics in zip(result["tasks"], method["by_task"], strict=True):
                for metric, values in metrics.items():
                    names = {"test_set": result["test_set"], "method": method["method"]}
                    yield {"task": task, **names, "metric": metric, **values}


def plot_bench(summary: Summary) -> Figure:
    """A panel for each test set: the methods' means with intervals, over a dot for each task."""
    results = summary["results"]
    across = max(1, min(3, len(results)))
    down = max(1, -(-len(results) // across))
    height = 1 + 0.28 * max((len(result["methods"]) for result in results), default=1)
    figure = Figure(figsize=(1 + 3.3 * across, height * down), layout="constrained")
    panels = figure.subplots(down, across, squeeze=False, sharey=True).ravel()
    for axes in panels[len(results) :]:
        axes.set_axis_off()
    for axes, result in zip(panels, results, strict=False):
        for row, method in enumerate(result["methods"]):
            tasks, mean = [t["spearman"]["mean"] for t in method["by_task"]], method["spearman"]
            axes.plot(tasks, [row] * len(tasks), ".", color="0.75", markersize=4)
            axes.plot([mean["low"], mean["high"]], [row, row], color="C0")
            axes.plot(mean["mean"], row, "o", color="C0")
        if result["ceiling"]:
            axes.axvline(result["ceiling"]["spearman"], color="C1", linestyle=":")
        names = [printable(method["method"]) for method in result["methods"]]
        axes.set_yticks(range(len(names)), names, parse_math=False)
        axes.set(xlim=(-1.05, 1.05), ylim=(len(names) - 0.5, -0.5), xlabel="Spearman")
        axes.set_title(printable(_title(result)), fontsize=10, parse_math=False)
    return figure
