"""The one error that bad input raises."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be used. The message names it, what was expected and what was found."""


@contextmanager
def reading(source: object, expected: str) -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into an `InputError` that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        if isinstance(error, KeyError):
            cause = f"it has no {cause}"
        raise InputError(
            f"{source}: expected {expected}, but could not read it: {cause}"
        ) from error


def unknown(what: str, name: str, known: Collection[str]) -> InputError:
    """The error for a mistyped name, with the nearest known one as a suggestion."""
    near = get_close_matches(name.lower(), known, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"Expected one of: {', '.join(known)}."
    return InputError(f"unknown {what} {name!r}. {hint}")
