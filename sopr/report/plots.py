"""Matplotlib figures."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from sopr.report.text import short_names
from sopr.selection.ranking import Ranking

if TYPE_CHECKING:
    from sopr.experiments.study import Study

_SHOWN = 40
_LABELS = {"slip": "slip ε", "delta": "δ", "horizon": "horizon"}


def plot_ranking(ranking: Ranking) -> Figure:
    """The best candidates' values, or scores, with their intervals. Flagged ones are hollow."""
    entries = [entry for entry in ranking if entry.rank is not None][:_SHOWN]
    figure = Figure(figsize=(7, 1.2 + 0.28 * len(entries)), layout="constrained")
    axes = figure.subplots()
    for row, entry in enumerate(entries):
        if entry.low is not None and entry.high is not None:
            axes.plot([entry.low, entry.high], [row, row], color="C0", alpha=0.5)
        place = entry.score if entry.value is None else entry.value
        axes.plot(np.array([place]), row, "o", color="C0", mfc="white" if entry.flags else "C0")
    names = short_names([entry.policy for entry in entries])
    axes.set_yticks(range(len(entries)), names, parse_math=False)
    axes.invert_yaxis()
    has_values = any(entry.value is not None for entry in entries)
    axes.set(title=ranking.method, xlabel="return" if has_values else "score")
    return figure


def plot_held_out(held_out: np.ndarray) -> Figure:
    """Labels against what was predicted for them. A perfect ranker puts them on the diagonal."""
    figure = Figure(figsize=(4.2, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.axline((held_out.mean(),) * 2, slope=1, color="0.7", linewidth=1)
    axes.plot(*held_out, "o", markersize=5, alpha=0.8)
    axes.set(xlabel="predicted without its label", ylabel="label")
    return figure


def plot_study(study: Study) -> Figure:
    """Lines where one axis varies; heat maps of the first two where more do."""
    return _heat_maps(study) if len(study.varied) > 1 else _lines(study)


def _lines(study: Study) -> Figure:
    settings, [axis] = study.settings, study.varied or ["delta"]
    figure = Figure(figsize=(4.5 * len(settings.tasks) + 1.3, 3.8), layout="constrained")
    [panels] = figure.subplots(1, len(settings.tasks), squeeze=False)
    mse = study.mse.reshape(3, len(settings.tasks), -1, len(settings.methods))
    for task, (name, axes) in enumerate(zip(settings.tasks, panels, strict=True)):
        for index, method in enumerate(settings.methods):
            mean, low, high = mse[:, task, :, index]
            style = ":" if method.endswith("-linear") else "--" if method.startswith("w") else "-"
            [line] = axes.plot(getattr(settings, axis), mean, style, marker=".", label=method)
            axes.fill_between(getattr(settings, axis), low, high, color=line.get_color(), alpha=0.1)
        scale = "log" if axis == "horizon" else "linear"
        axes.set(
            title=name,
            xlabel=_LABELS[axis],
            xscale=scale,
            yscale="log",
            ylabel="mean squared error",
        )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def _heat_maps(study: Study) -> Figure:
    settings, (across, up, *_) = study.settings, study.varied
    xs, ys = getattr(settings, across), getattr(settings, up)
    rows, columns = len(settings.tasks), len(settings.methods)
    figure = Figure(figsize=(2.3 * columns + 1.5, 2.4 * rows + 0.5), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True)
    relative = np.sqrt(study.mse[0]) / np.maximum(abs(study.truths[..., None]), 1e-12)
    relative = relative.reshape(rows, len(xs), len(ys), -1, columns).mean(axis=3)
    for (task, index), axes in np.ndenumerate(panels):
        image = axes.imshow(
            relative[task, ..., index].T, norm=LogNorm(0.01, 1), origin="lower", aspect="auto"
        )
        axes.set_title(f"{settings.tasks[task]}: {settings.methods[index]}", fontsize=10)
        every = -(-len(xs) // 5)
        axes.set_xticks(range(len(xs))[::every], xs[::every])
        axes.set_yticks(range(len(ys)), ys)
    figure.supxlabel(_LABELS[across])
    figure.supylabel(_LABELS[up])
    figure.colorbar(image, ax=panels, label="root mean squared error / exact value", extend="both")
    return figure
