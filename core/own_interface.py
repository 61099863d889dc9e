"""What a surface lends a session, so that a program can show the person its own interface.

It is handed over in the process and is no command, so no other surface can name a terminal.
"""

from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol, TypeAlias

ProgramKind: TypeAlias = Literal["claude", "codex"]


class OwnInterface(Protocol):
    kind: ProgramKind
    arguments: tuple[str, ...]
    """The person's own arguments for the program."""
    exit_code: int | None
    """The program's exit code, once it has ended by itself."""

    def shown(self) -> AbstractAsyncContextManager[int]:
        """The descriptor of a new pseudo-terminal, which the person sees during the block.

        The block is left early, with no error, if the person's terminal goes.
        """
        ...

    async def suspend(self) -> None:
        """Give the terminal back to the person's shell, until they bring the program back."""
        ...
