"""Progress bars on stderr, shown only on a terminal or in a notebook."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing import current_process

from rich.console import Console
from rich.progress import Progress


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show a bar with the time left, and yield the function that advances it."""
    console = Console(stderr=True)
    # Workers share the terminal with the process that shows their progress.
    if not (console.is_terminal or console.is_jupyter) or current_process().name != "MainProcess":
        yield lambda _: None
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)


def track[T](items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield `items` under a progress bar."""
    with progress(description, total) as advance:
        for item in items:
            yield item
            advance(1)
