"""The self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sopr.files import atomic
from sopr.report.printable import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Columns = Mapping[str, Sequence[str]]
type Section = dict[str, Any]

TEMPLATES = Environment(
    loader=PackageLoader("sopr.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)


def section(
    title: str = "",
    text: str = "",
    columns: Columns | None = None,
    notes: Sequence[str] = (),
    figure: Figure | None = None,
    bars: Sequence[Mapping[str, float]] = (),
    lead: str = "",
) -> Section:
    """One part of a page. `bars` place each row's value and interval, in percent of the width."""
    image = ""
    if figure is not None:
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
        image = base64.b64encode(buffer.getvalue()).decode()
    return {
        "title": printable(title),
        "lead": printable(lead),
        "text": printable(text),
        "columns": list(columns or {}),
        "rows": list(zip(*(columns or {}).values(), strict=True)),
        "notes": [printable(note) for note in notes],
        "image": image,
        "bars": bars,
    }


def write_page(path: Path, title: str, parts: Sequence[Section]) -> None:
    """Write a page that needs no network and runs no script."""
    page = TEMPLATES.get_template("page.html").render(title=title, parts=parts)
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8")
