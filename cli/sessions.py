"""The commands that open a session, in the TUI or for an editor, or change a stored one."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..core.text import counted, size_text
from ..events import Command, Restore, SaysoError, Undo, Undone
from .output import warn

if TYPE_CHECKING:
    from ..config import Home

OlderThan = Annotated[str, typer.Option(metavar="AGE", help="Such as 90d, 12w or 24h.")]
LocalOnly = Annotated[
    bool, typer.Option("--local-only", help="Block all egress, for the life of the session.")
]
Only = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="Let agents off the machine see only this. Repeatable."),
]
Continue = Annotated[
    bool, typer.Option("--continue", "-c", help="Go on with this folder's newest session.")
]
Agent = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Use this agent, or this model of the local server."),
]
Plan = Annotated[bool, typer.Option("--plan", help="Change nothing.")]
_SessionWithEdits = Annotated[
    str | None,
    typer.Argument(metavar="[ID]", help="Default: this folder's newest session with such edits."),
]


def session_to_open(name: str | None, go_on: bool) -> str | None:
    """The session to resume: the one named, or with --continue this folder's newest."""
    if not go_on:
        return name
    if name is not None:
        raise SaysoError("Give either --session or --continue, not both.")

    from ..session.stored.directory import newest_in

    return newest_in(_home(), Path.cwd())


def resume(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="An id, a prefix or `last`. Default: pick from a list."
        ),
    ] = None,
    fork_at: Annotated[
        int | None,
        typer.Option(metavar="TURN", help="Start a new session from the end of this turn."),
    ] = None,
    local_only: LocalOnly = False,
) -> None:
    """Open a stored session in the TUI. No earlier approval is in force."""
    if fork_at is not None:
        from ..session.stored.directory import fork

        if name is None:
            raise SaysoError("Name the session to fork: sayso resume ID --fork-at TURN")
        if local_only and not _has_terminal():
            raise SaysoError("With no terminal, give --local-only to the `sayso run` that follows.")
        name = fork(_home(), name, fork_at)
        print(name)
        if not _has_terminal():
            return
    open_tui(resume=name, pick=name is None, local_only=local_only)


def attach(
    name: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Default: the newest live session.")
    ] = None,
) -> None:
    """Join, in the TUI, a session that another process is running."""
    from ..session.stored import directory

    home = _home()
    open_tui(
        resume=directory.resolve(home, name) if name else directory.newest_live(home), live=True
    )


def acp(
    init: Annotated[
        Literal["init"] | None,
        typer.Argument(metavar="[init]", help="Set sayso up instead, as an editor's login does."),
    ] = None,
    editor: Annotated[
        bool,
        typer.Option(
            "--editor", help="Count only a person's Yes, even if the config trusts scripts."
        ),
    ] = False,
) -> None:
    """Serve the Agent Client Protocol on stdin and stdout, for an editor."""
    if init:
        from .setup import initialise_for_editor

        initialise_for_editor(_home())
        return

    import anyio

    from ..surfaces.acp.agent import serve_stdio

    anyio.run(serve_stdio, _home(), editor)


def open_tui(
    *,
    resume: str | None = None,
    pick: bool = False,
    live: bool = False,
    local_only: bool = False,
    first: Sequence[Command] = (),
) -> None:
    """Run the TUI in the current folder, and send the commands in `first` as if typed there."""
    if not _has_terminal():
        raise SaysoError("The TUI needs a terminal. In a script, use `sayso run PROMPT`.")

    from ..surfaces.tui.app import run_tui
    from .setup import offer_model

    home, folder = _home(), Path.cwd()
    if not live:
        offer_model(home, folder)
    run_tui(home, folder, resume=resume, pick=pick, live=live, local_only=local_only, first=first)


def _home() -> "Home":
    from ..config import find_home

    return find_home()


def _has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def forget(
    name: Annotated[str, typer.Argument(metavar="ID", help="An id, a unique prefix or `last`.")],
) -> None:
    """Erase a session's prompts, replies, paths and saved files, for good.

    The log still verifies, and the ledger still shows what left the machine.
    """
    import anyio

    from ..session.stored import directory

    path = anyio.run(directory.forget, _home(), name)
    print(f"Erased the content of session {path.stem}. Its forks and exports keep their own.")


def gc(
    older_than: OlderThan,
    yes: Annotated[bool, typer.Option("--yes", help="Do it, and do not ask.")] = False,
) -> None:
    """Forget every stored session whose last event is older than this. The ledger stays."""
    import anyio

    from ..session.stored import directory
    from .output import can_ask, confirm

    home = _home()
    old = directory.older_than(home, older_than)
    if old and not yes:
        what = f"the content of {counted(len(old), 'session')}, for good"
        if not can_ask():
            raise SaysoError(f"This would erase {what}. Add --yes to do so.")
        if not confirm(f"Erase {what}?"):
            raise typer.Exit(2)

    async def forget_them() -> list[tuple[Path, str]]:
        return [each async for each in directory.forget_each(home, old, older_than)]

    done = anyio.run(forget_them)
    problems = [f"{path.stem}: {problem}" for path, problem in done if problem]
    print(f"Erased the content of {counted(len(done) - len(problems), 'session')}.")
    for problem in problems:
        warn(problem)
    raise typer.Exit(1 if problems else 0)


def undo(name: _SessionWithEdits = None) -> None:
    """Take back the latest turn's edits. Repeat it to go further back; `restore` reverses it."""
    _move(Undo(), name)


def restore(
    name: _SessionWithEdits = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's edits.")] = None,
) -> None:
    """Bring back the latest edits that were rolled back or undone."""
    _move(Restore(agent), name)


def saved(
    file: Annotated[Path, typer.Argument(help="It need not exist any more.")],
    number: Annotated[
        int | None, typer.Argument(metavar="[N]", help="Write this version to stdout.")
    ] = None,
) -> None:
    """List the versions of a file that this folder's sessions saved before they changed it."""
    import shutil

    from ..session.stored.directory import versions

    root = Path.cwd().resolve()
    found = versions(_home(), root, os.path.relpath(file.parent.resolve() / file.name, root))
    if not found:
        raise SaysoError(f"No session in {root} has saved {file}.")
    if number is None:
        for count, each in enumerate(found, 1):
            print(f"{count:>3}  {each.at[:19]}Z  {size_text(each.size):>8}  {each.session}")
    elif 1 <= number <= len(found):
        with found[number - 1].store.open(found[number - 1].blob) as content:
            shutil.copyfileobj(content, sys.stdout.buffer)
    else:
        raise SaysoError(f"There is no version {number}. {file} has 1 to {len(found)}.")


def _move(order: Undo | Restore, name: str | None) -> None:
    import anyio

    from ..surfaces import narrate, printable
    from ..surfaces.share import move_edits

    event = anyio.run(move_edits, _home(), Path.cwd(), order, name)
    print(printable(narrate(event)))
    has_only_named = isinstance(event, Undone) and event.unattributed and not event.restored
    raise typer.Exit(1 if event.kept or has_only_named else 0)
