"""`sayso claude` and `sayso codex`: the person's own program, confined."""

import os
from typing import Annotated

import typer

from ..core.own_interface import ProgramKind
from ..events import SaysoError
from .sessions import LocalOnly, Only

_Arguments = Annotated[
    list[str] | None, typer.Argument(metavar="[-- ARGS]", help="The program's own arguments.")
]


def claude(arguments: _Arguments = None, only: Only = None, local_only: LocalOnly = False) -> None:
    """Start your own Claude Code in the current folder, confined and behind the relay.

    Exits with its exit code, or if it did not run to its end, as `sayso run` does.
    """
    _wrap("claude", arguments or [], only or [], local_only)


def codex(arguments: _Arguments = None, only: Only = None, local_only: LocalOnly = False) -> None:
    """Start your own Codex in the current folder, confined and behind the relay.

    Exits with its exit code, or if it did not run to its end, as `sayso run` does.
    """
    _wrap("codex", arguments or [], only or [], local_only)


def _wrap(kind: ProgramKind, arguments: list[str], only: list[str], local_only: bool) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise SaysoError(
            f"`sayso {kind}` asks before it starts, and needs a terminal as its input and output. "
            "In a script or a pipe, use `sayso run`."
        )

    import anyio

    from ..surfaces.wrapper.surface import Wrapper

    raise typer.Exit(anyio.run(Wrapper(kind, tuple(arguments)).run, tuple(only), local_only))
