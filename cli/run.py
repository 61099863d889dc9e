"""`sayso run`: one turn."""

import sys
from pathlib import Path
from typing import Annotated, Final, Literal

import typer

from ..core.text import MAX_PROMPT_BYTES
from ..events import Prompt, SaysoError
from .output import INTERRUPTED, print_json
from .sessions import LocalOnly

EXIT_CODES: Final = {"done": 0, "error": 1, "refused": 1, "declined": 2}


def run(
    prompt: Annotated[str, typer.Argument(help="What to do, or - to read it from stdin.")],
    task: Annotated[str | None, typer.Option(help="Follow the rule for this task.")] = None,
    check: Annotated[
        str | None, typer.Option(help="A command that must pass. Implies --task code-implement.")
    ] = None,
    escalate: Annotated[bool, typer.Option("--escalate", help="Use the escalation agent.")] = False,
    primary: Annotated[bool, typer.Option("--primary", help="Use the primary agent.")] = False,
    send: Annotated[
        Literal["task", "conversation"],
        typer.Option(help="What a handoff off the machine holds.", case_sensitive=False),
    ] = "conversation",
    local_only: LocalOnly = False,
    session: Annotated[
        str | None, typer.Option(help="Continue a session: its id, a prefix, or `last`.")
    ] = None,
    remote: Annotated[
        bool, typer.Option("--remote", help="Let Telegram and attached surfaces answer too.")
    ] = False,
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object. Never asks.")
    ] = False,
) -> None:
    """Run one turn in the current folder.

    Exits 0 when done, 2 when declined, 1 on an error or a refusal, 130 when interrupted.
    """
    if escalate and primary:
        raise SaysoError("Give either --escalate or --primary, not both.")
    if remote and json:
        raise SaysoError("--json never asks, so it cannot go with --remote.")
    order = "escalation" if escalate else "primary" if primary else None
    command = Prompt(_read_stdin() if prompt == "-" else prompt, order, task, check, send=send)

    import anyio

    from ..config import find_home
    from ..core.routing import validate_prompt
    from ..surfaces.terminal.surface import run_once

    if not (json or escalate) and sys.stdin.isatty():
        from .first_run import offer_model

        validate_prompt(command)  # Before a download is made for it.
        offer_model(find_home(), Path.cwd())
    result = anyio.run(
        lambda: run_once(
            find_home(),
            Path.cwd(),
            command,
            resume=session,
            local_only=local_only,
            silent=json,
            remote=remote,
        )
    )
    if json:
        print_json(result)
    raise typer.Exit(INTERRUPTED if result.interrupted else EXIT_CODES[result.outcome])


def _read_stdin() -> str:
    """Read just enough past the limit, a BOM aside, for a prompt that is too long to be refused."""
    return sys.stdin.buffer.read(MAX_PROMPT_BYTES + 4).decode("utf-8-sig", errors="surrogateescape")
