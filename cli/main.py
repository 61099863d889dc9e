"""Choosing the command, and turning every way that it can end into an exit code and one message."""

import os
import re
import sys
from difflib import get_close_matches
from importlib import import_module
from typing import Annotated, Final, NoReturn

import typer

from ..core.text import first_cause, printable
from ..events import ChooseModel, Command, Prompt, SaysoError, SetMode
from ..patterns import regex
from ..version import __version__
from .output import INTERRUPTED, print_json, warn
from .sessions import Agent, Continue, LocalOnly, Plan, open_tui, session_to_open

_COMMANDS: Final = {
    "run": "run:run",
    "claude": "wrap:claude",
    "codex": "wrap:codex",
    "resume": "sessions:resume",
    "attach": "sessions:attach",
    "acp": "sessions:acp",
    "doctor": "setup:doctor",
    "undo": "sessions:undo",
    "restore": "sessions:restore",
    "saved": "sessions:saved",
    "forget": "sessions:forget",
    "gc": "sessions:gc",
    "demo": "setup:demo",
    "trial": "trial:trial",
    "replay": "replay:app",
    "archive": "archive:app",
    "init": "setup:app",
}
_TUI_OPTION: Final = regex(r"-c|--(local-only|continue|plan|agent(=.*)?)")
_DSN_PASSWORD: Final = r"(?<=postgres://).*(?=@)|(?<=postgresql://).*(?=@)|(?<=password=).*"
"""Finds the password in a misplaced DSN, which a usage error would otherwise quote."""


def _app(first_argument: str) -> typer.Typer:
    """The typer app, with only the command that is named, since typer studies each that it gets."""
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
    go_on: Continue = False,
    agent: Agent = None,
    plan: Plan = False,
    prompt: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """A local-first coding agent. Nothing leaves this machine without your say-so.

    With no command, it opens the TUI in the current folder. `sayso "PROMPT"` starts it on that
    prompt, and with no terminal is `sayso run "PROMPT"`.
    """
    if version:
        print(f"sayso {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        first: list[Command] = [ChooseModel(agent)] if agent else []
        first += [SetMode("plan")] if plan else []
        first += [] if prompt is None else [Prompt(prompt)]
        open_tui(resume=session_to_open(None, go_on), local_only=local_only, first=first)
        return
    given = {"--local-only": local_only, "--continue": go_on, "--agent": agent, "--plan": plan}
    for option in filter(given.get, given):
        raise SaysoError(f"Put {option} after `{context.invoked_subcommand}`.")


def _with_command(arguments: list[str]) -> list[str]:
    """Rewrite `sayso "PROMPT"` as the arguments that start the TUI, or `run`, on that prompt."""
    pairs = zip(["", *arguments], arguments, strict=False)
    rest = [
        each for before, each in pairs if before != "--agent" and not _TUI_OPTION.fullmatch(each)
    ]
    if not rest or rest[0] in _COMMANDS or rest[0].startswith("-"):
        return arguments
    has_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    # One word may be a command that was mistyped, and must not reach a model or run in a script.
    is_word = len(rest[0].split()) == 1
    if is_word and (len(rest) > 1 or not has_terminal or get_close_matches(rest[0], _COMMANDS)):
        return arguments
    if has_terminal and len(rest) == 1:
        return [f"--prompt={each}" if each == rest[0] else each for each in arguments]
    return ["run", *arguments]


def main() -> NoReturn:
    if sys.__stdin__ is None or sys.__stdout__ is None:
        sys.exit("sayso: stdin or stdout is closed. Redirect it to /dev/null instead.")
    sys.argv[1:] = _with_command(sys.argv[1:])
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
    from ..core.summaries import Result

    message = re.sub(_DSN_PASSWORD, "[hidden]", message)
    if sys.argv[1:2] == ["run"] and {"--json", "--stream-json"} & set(sys.argv):
        print_json(Result(session=None, outcome="error", message=printable(message)))
    else:
        warn(message)
    return code
