"""The commands that change a stored session."""

from pathlib import Path
from typing import Annotated

import typer

from ..events import Restore, Undo


def forget(
    name: Annotated[str, typer.Argument(metavar="ID", help="An id, a unique prefix or `last`.")],
) -> None:
    """Erase a session's prompts, replies, paths and checkpoints, for good.

    The log still verifies, and the ledger still shows what left the machine.
    """
    import anyio

    from ..config import find_home
    from ..session import offline

    path = anyio.run(offline.forget, find_home(), name)
    print(f"Erased the content of session {path.stem}. Its forks and exports keep their own.")


Session = Annotated[
    str | None,
    typer.Argument(metavar="[ID]", help="Default: this folder's newest session with such edits."),
]


def undo(name: Session = None) -> None:
    """Take back the latest turn's edits. Repeat it to go further back; `restore` reverses it."""
    _move(Undo(), name)


def restore(
    name: Session = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's edits.")] = None,
) -> None:
    """Bring back the latest edits that were rolled back or undone."""
    _move(Restore(agent), name)


def _move(order: Undo | Restore, name: str | None) -> None:
    import anyio

    from ..config import find_home
    from ..surfaces import narrate, printable
    from ..surfaces.undo import move_edits

    event = anyio.run(move_edits, find_home(), Path.cwd(), order, name)
    print(printable(narrate(event)))
    raise typer.Exit(1 if event.kept else 0)
