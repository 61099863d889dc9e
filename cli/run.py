"""`sayso run`: one turn."""

import fcntl
import os
import re
import stat
import sys
import termios
from pathlib import Path
from typing import Annotated, Final, Literal

import typer

from ..core.text import MAX_PROMPT_BYTES, fenced
from ..events import Prompt, SaysoError
from .output import INTERRUPTED, print_json, warn
from .sessions import Agent, Continue, LocalOnly, Only, Plan, session_to_open

_EXIT_CODES: Final = {"done": 0, "error": 1, "refused": 1, "declined": 2}
_UNREAD: Final = 'stdin was not read. To attach it, put - after the prompt: sayso run "PROMPT" -'


def run(
    prompt: Annotated[str, typer.Argument(help="What to do, or - to read it from stdin.")],
    dash: Annotated[
        str | None, typer.Argument(metavar="[-]", help="Attach stdin to the prompt.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="Follow the rule for this task.")] = None,
    check: Annotated[
        str | None, typer.Option(help="A command that must pass. Implies --task code-implement.")
    ] = None,
    escalate: Annotated[bool, typer.Option("--escalate", help="Use the escalation agent.")] = False,
    primary: Annotated[bool, typer.Option("--primary", help="Use the primary agent.")] = False,
    agent: Agent = None,
    plan: Plan = False,
    send: Annotated[
        Literal["task", "conversation"],
        typer.Option(help="What a handoff off the machine holds.", case_sensitive=False),
    ] = "conversation",
    only: Only = None,
    local_only: LocalOnly = False,
    session: Annotated[
        str | None, typer.Option(help="Continue a session: its id, a prefix, or `last`.")
    ] = None,
    go_on: Continue = False,
    remote: Annotated[
        bool, typer.Option("--remote", help="Let Telegram and attached surfaces answer too.")
    ] = False,
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object. Never asks.")
    ] = False,
    stream_json: Annotated[
        bool, typer.Option("--stream-json", help="Print each event, then that object. Never asks.")
    ] = False,
) -> None:
    """Run one turn in the current folder.

    Exits 0 when done, 2 when declined, 1 on an error or a refusal, 130 when interrupted.
    """
    if escalate and primary:
        raise SaysoError("Give either --escalate or --primary, not both.")
    if agent is not None and (escalate or primary):
        raise SaysoError("--agent cannot go with --escalate or --primary.")
    json |= stream_json
    if remote and json:
        raise SaysoError("--json never asks, so it cannot go with --remote.")
    order = "escalation" if escalate else "primary" if primary else None
    text, session = _text(prompt, dash), session_to_open(session, go_on)
    if typed := re.match(r"/(plan|review)\s+(?=\S)", text, re.IGNORECASE):
        text, plan = text[typed.end() :], plan or typed[1].lower() == "plan"
    mode = "plan" if plan else "review" if typed else None
    command = Prompt(
        text, order, task, check, send=send, agent=agent, mode=mode, only=tuple(only or ())
    )
    ignores_stdin = "-" not in (prompt, dash)
    if has_warned := ignores_stdin and _stdin_has_data():
        warn(_UNREAD)

    import anyio

    from ..core.routing.route import validate_prompt
    from ..surfaces.terminal.surface import Terminal

    validate_prompt(command)  # Before a download or a log is made for it.
    if not (json or escalate or agent) and sys.stdin.isatty():
        from ..config import find_home
        from .setup import offer_model

        offer_model(find_home(), Path.cwd())
    terminal = Terminal(silent=json, remote=remote, streams=stream_json)
    result = anyio.run(lambda: terminal.run(command, resume=session, local_only=local_only))
    if ignores_stdin and not has_warned and _stdin_has_data():  # Its writer may have been slow.
        warn(_UNREAD)
    if json:
        print_json(result)
    raise typer.Exit(INTERRUPTED if result.interrupted else _EXIT_CODES[result.outcome])


def _text(prompt: str, dash: str | None) -> str:
    if dash is None:
        return _read_stdin() if prompt == "-" else prompt
    if dash != "-" or prompt == "-":
        raise SaysoError(
            "Put the prompt in quotes. Only a - can follow it, to attach stdin. "
            "For several paths, give --only before each."
        )
    attached = _read_stdin()
    return f"{prompt}\n\n{fenced(attached, '')}" if attached.strip() else prompt


def _stdin_has_data() -> bool:
    """Whether stdin holds data, found without reading any or waiting."""
    status = os.fstat(0)
    if not stat.S_ISFIFO(status.st_mode):
        return stat.S_ISREG(status.st_mode) and status.st_size > 0
    return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))


def _read_stdin() -> str:
    """Read stdin to just past the limit on a prompt, so that one which is too long is refused."""
    return sys.stdin.buffer.read(MAX_PROMPT_BYTES + 4).decode("utf-8-sig", errors="surrogateescape")
