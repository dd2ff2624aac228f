"""Rankers of earlier formats, brought to the present one with their results unchanged."""

from typing import Any

import numpy as np

VERSION = 2


def migrate(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Change a ranker's header and arrays in place."""
    if header["version"] == 1 and header["method"] == "auto":
        header["scorer"]["settings"]["headroom"] = 0.0
        if "source.linear" in arrays:
            arrays["source.knots"] = arrays["source.linear"].T[:0]
