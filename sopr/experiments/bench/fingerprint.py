"""A key for the code behind a method, so that a change to it makes that method's cells stale."""

import ast
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from sopr.files import digest

_LIBRARIES = ("numpy", "scikit-learn", "scipy", "torch")
# What shows progress, words an error or runs jobs changes no result.
_INERT = ("sopr.errors", "sopr.files", "sopr.parallel", "sopr.progress", "sopr.report")


@cache
def _parsed(module: str) -> tuple[str, frozenset[str]]:
    """A module's code without its layout and comments, and the modules of ours that it imports."""
    spec = find_spec(module)
    assert spec is not None and spec.origin is not None
    path = Path(spec.origin)
    tree, imports = ast.parse(path.read_bytes()), set()
    for node in ast.walk(tree):
        match node:
            case ast.Expr(value=ast.Constant(value=str()) as docstring):
                docstring.value = ""
            case ast.ImportFrom(module=str(source)) if source.startswith("sopr."):
                package = find_spec(source)
                is_package = package is not None and package.submodule_search_locations
                imports |= {f"{source}.{n.name}" for n in node.names} if is_package else {source}
    return ast.dump(tree), frozenset(name for name in imports if not name.startswith(_INERT))


@cache
def fingerprint(module: str) -> str:
    """A key for `module`, for all of ours that it imports, and for the numerical libraries."""
    seen, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            waiting += _parsed(name)[1]
    return digest(*(_parsed(name)[0] for name in sorted(seen)), *map(version, _LIBRARIES))
