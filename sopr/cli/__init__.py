"""The `sopr` command. Commands import their work when they run, so that help is instant."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from sopr.cli import files, ranking, simulate, studies
from sopr.cli.flags import command_line
from sopr.errors import InputError
from sopr.report.printable import printable

app = App(
    name="sopr",
    help="Choose which policy to deploy from logged data, without running it.",
    default_parameter=Parameter(negative=()),
    help_format="plaintext",  # Markdown takes as long to import as all the rest
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
_COMMANDS: list[Callable[..., None]] = [
    ranking.train,
    ranking.rank,
    ranking.update,
    files.inspect,
    files.act,
    simulate.collect,
    simulate.label,
    simulate.record,
    studies.bench,
    studies.study,
]
for _order, _command in enumerate(_COMMANDS):
    app.command(_command, sort_key=_order)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Bad input ends in a short message and exit status 2."""
    command_line[:] = sys.argv[1:] if arguments is None else arguments
    # OpenMP's long busy-wait gains nothing here, and costs dearly on a machine that is shared.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        app(command_line, exit_on_error=False, print_error=False)
    except (InputError, CycloptsError) as error:
        _fail(str(error))
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        _fail("this job needs more memory than is free.")
    except KeyboardInterrupt:
        sys.exit(130)


def _fail(message: str) -> NoReturn:
    print("error:", "\n       ".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(2)
