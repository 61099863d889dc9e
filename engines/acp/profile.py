"""What sayso knows about one ACP agent beyond what the protocol says."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ..base import ProgramRequirements


class Profile:
    """The profile of an unknown ACP agent, which runs as the user has set it up."""

    asks_first: bool = False
    """Whether the agent asks permission for every tool call, and then touches files itself."""
    may_attach_mentions: bool = True
    """Whether the agent may upload, unasked, a file that a prompt names with an @."""
    instructions: tuple[str, ...] = ()
    """The workspace's files of standing instructions that the agent does not load itself."""
    adds: tuple[str, ...] = ()
    tried_with: tuple[int, ...] = ()
    stand_in_variables: Mapping[str, str] = {}
    """The variables that lead the agent to the stand-ins for its records."""

    def variables(self, env: Mapping[str, str], relay: str = "") -> dict[str, str]:
        """The environment to start the agent in. `relay` replaces its model's base URL."""
        return dict(env)

    def requirements(self, env: Mapping[str, str], root: Path) -> ProgramRequirements:
        return ProgramRequirements()

    def prepare(self, env: Mapping[str, str]) -> None:
        """Make the files that the agent makes among its settings, and cannot when confined."""

    def provider(self, env: Mapping[str, str]) -> str | None:
        """The provider that gets the agent's data, if the user's own settings show it."""
        return None

    def attachments(self, root: Path, read: Path) -> Iterable[Path]:
        """The files that the agent adds, unasked, to a read of this path. No link is resolved."""
        return ()

    def vet(self, root: Path) -> None:
        """Raise `SaysoError` if the workspace could steer the agent."""
