"""Keeping users' text from acting on a terminal."""


def printable(text: str) -> str:
    """`text` with control characters, escape sequences among them, written out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
