"""What a surface lends a session, so that a program can show the person its own interface.

It is handed over in the process and is no command, so no other surface can name a terminal.
"""

from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol, TypeAlias

from ..events import Policy, SaysoError
from .limits import why_this_cost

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


def require_no_cost_limit(policy: Policy, agent: str) -> None:
    """Raises under a limit on cost, since a program with its own interface reports none."""
    if policy.max_cost_usd is not None:
        line = why_this_cost(policy) or "Or take that limit out of your config."
        raise SaysoError(
            f"With its own interface {agent} reports no cost, so sayso cannot hold it to "
            f"max_cost_usd. Use `sayso run`. {line}"
        )
