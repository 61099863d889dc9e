"""What sayso knows about one agent beyond what the protocol says."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ..base import ProgramRequirements


class Profile:
    """An agent of which nothing is known: it runs as the user has set it up."""

    asks_first: bool = False
    """It requests permission for every tool call, and then touches the files itself."""
    may_attach_mentions: bool = True
    """It may upload, unasked, a file that a prompt names with an @."""
    instructions: tuple[str, ...] = ()
    """The workspace's standing instructions that it does not load."""
    adds: tuple[str, ...] = ()
    tried_with: tuple[int, ...] = ()

    def variables(self, env: Mapping[str, str], relay: str = "") -> dict[str, str]:
        """The environment to start it in. `relay` is to stand for the base URL of its model."""
        return dict(env)

    @property
    def in_view(self) -> dict[str, str]:
        """The variables that lead it to the stand-ins for its records."""
        return {}

    def requirements(self, env: Mapping[str, str], root: Path) -> ProgramRequirements:
        return ProgramRequirements()

    def prepare(self, env: Mapping[str, str]) -> None:
        """Make what it would make among its settings as it starts, and cannot when confined."""

    def provider(self, env: Mapping[str, str]) -> str | None:
        """Who gets the data, if the user's own settings show it."""
        return None

    def attachments(self, root: Path, read: Path) -> Iterable[Path]:
        """The files that it adds, unasked, to a read of this path. No link is resolved."""
        return ()

    def vet(self, root: Path) -> None:
        """Raises `SaysoError` if the workspace could steer it."""
