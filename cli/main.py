"""The entry point: every way that a command can end becomes an exit code and one message."""

import os
import re
import sys
from importlib import import_module
from typing import Annotated, Final, NoReturn

import typer

from .. import __version__
from ..core.failures import first_cause
from ..core.text import printable
from ..events import SaysoError
from .output import INTERRUPTED, print_json, warn
from .sessions import LocalOnly, open_tui

_COMMANDS: Final = {
    "run": "run:run",
    "resume": "sessions:resume",
    "attach": "sessions:attach",
    "acp": "sessions:acp",
    "doctor": "setup:doctor",
    "undo": "sessions:undo",
    "restore": "sessions:restore",
    "forget": "sessions:forget",
    "demo": "setup:demo",
    "replay": "replay:app",
    "archive": "archive:app",
    "init": "setup:app",
}
_PASSWORD: Final = r"(?<=postgres://).*(?=@)|(?<=postgresql://).*(?=@)|(?<=password=).*"
"""A usage error quotes its argument, which may be a DSN that was put in the wrong place."""


def _app(first_argument: str) -> typer.Typer:
    """typer studies every command that it is given, so it gets only the one that is named."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_start)
    for name in [first_argument] if first_argument in _COMMANDS else _COMMANDS:
        module, attribute = _COMMANDS[name].split(":")
        command = getattr(import_module(f".{module}", __package__), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
    local_only: LocalOnly = False,
) -> None:
    """A local-first coding agent. Nothing leaves this machine without your say-so.

    With no command, it opens the TUI on a new session in the current folder.
    """
    if version:
        print(f"sayso {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        open_tui(local_only=local_only)
    elif local_only:
        raise SaysoError(f"Put --local-only after `{context.invoked_subcommand}`.")


def main() -> NoReturn:
    if sys.__stdin__ is None or sys.__stdout__ is None:
        sys.exit("sayso: stdin or stdout is closed. Redirect it to /dev/null instead.")
    try:
        code = _app("".join(sys.argv[1:2]))(prog_name="sayso", standalone_mode=False)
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

    message = re.sub(_PASSWORD, "[hidden]", message)
    if sys.argv[1:2] == ["run"] and "--json" in sys.argv:
        print_json(Result(session=None, outcome="error", message=printable(message)))
    else:
        warn(message)
    return code
