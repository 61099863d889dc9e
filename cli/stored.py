"""The commands that change a stored session."""

from typing import Annotated

import typer


def forget(
    name: Annotated[str, typer.Argument(metavar="ID", help="An id, a unique prefix or `last`.")],
) -> None:
    """Erase a session's prompts, replies, paths and checkpoints, for good.

    The log still verifies, and the ledger still shows what left the machine.
    """
    import anyio

    from ..config import find_home
    from ..session import stored

    path = anyio.run(stored.forget, find_home(), name)
    print(f"Erased the content of session {path.stem}. Its forks and exports keep their own.")
