"""The entry point: every way that a command can end becomes an exit code and one message."""

import os
import sys
from typing import Annotated, NoReturn

import typer

from .. import __version__
from ..core.failures import first_cause
from ..events import SaysoError
from . import interactive, replay, setup, stored
from .doctor import doctor
from .output import print_json
from .run import INTERRUPTED, run

app = typer.Typer(
    help="A local-first coding agent. Nothing leaves this machine without your say-so.\n\n"
    "With no command, it opens the TUI on a new session in the current folder.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run)
app.command()(interactive.resume)
app.command()(interactive.attach)
app.command()(interactive.acp)
app.command()(doctor)
app.command()(stored.undo)
app.command()(stored.restore)
app.command()(stored.forget)
app.add_typer(replay.app, name="replay")
app.add_typer(setup.app, name="init")


@app.callback(invoke_without_command=True)
def start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    local_only: interactive.LocalOnly = False,
) -> None:
    if version:
        print(f"sayso {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        interactive.open_tui(local_only=local_only)
    elif local_only:
        raise SaysoError(f"Put --local-only after `{context.invoked_subcommand}`.")


@app.command()
def demo() -> None:
    """Take a tour in a scratch project. Needs no model, account or network."""
    from ..tools.demo import run_demo

    run_demo()


def main() -> NoReturn:
    if sys.__stdin__ is None or sys.__stdout__ is None:
        sys.exit("sayso: stdin or stdout is closed. Redirect it to /dev/null instead.")
    try:
        code = app(prog_name="sayso", standalone_mode=False)
    except (Exception, BaseExceptionGroup, KeyboardInterrupt) as error:
        code = _report(first_cause(error))
    try:
        sys.stdout.flush()
    except OSError as error:
        # Python would try again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            sys.exit(f"sayso: Cannot write the output: {error.strerror}.")
    sys.exit(code)


def _report(error: BaseException) -> int:
    match error:
        case BrokenPipeError():
            return 1  # The reader has seen enough.
        case KeyboardInterrupt() | typer.Abort():
            return _fail("Interrupted.", INTERRUPTED)
        case typer.TyperException():
            return _fail(f"{error.format_message()} Add --help to see the usage.")
        case SaysoError() | OSError():
            return _fail(str(error))
        case _:
            _fail(f"This is a bug in sayso: {error!r}")
            raise error


def _fail(message: str, code: int = 1) -> int:
    from ..core.result import Result
    from ..core.text import printable

    message = printable(message)
    if sys.argv[1:2] == ["run"] and "--json" in sys.argv:
        print_json(Result(session=None, outcome="error", message=message))
    else:
        print(f"sayso: {message}", file=sys.stderr)
    return code
