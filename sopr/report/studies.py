"""A study as tables."""

import numpy as np

from sopr.experiments.study import AXES, Study


def study_tables(study: Study) -> dict[str, dict[str, list[str]]]:
    """Titled tables of mean squared errors, with a row for each method and a few columns each."""
    settings, mse = study.settings, study.mse[0]
    across = (study.varied or ["delta"])[-1]
    mse = np.moveaxis(mse, 1 + AXES.index(across), -1)
    others = [axis for axis in AXES if axis != across]
    values = getattr(settings, across)
    tables = {}
    for task, *places in np.ndindex(mse.shape[:3]):
        fixed = ", ".join(
            f"{a} {getattr(settings, a)[i]:g}" for a, i in zip(others, places, strict=True)
        )
        for start in range(0, len(values), 7):
            title = f"{study.name}: mean squared error on {settings.tasks[task]} at {fixed}"
            title += f", by {across}"
            tables[title + (f" from {values[start]:g}" if start else "")] = {
                "method": list(settings.methods),
                **{
                    f"{values[i]:g}": [f"{error:.3g}" for error in mse[task, *places, :, i]]
                    for i in range(start, min(start + 7, len(values)))
                },
            }
    return tables
