"""What sayso knows about one agent beyond what the protocol says."""

from collections.abc import Iterable, Mapping
from pathlib import Path


class Profile:
    """An agent of which nothing is known: it runs as the user has set it up."""

    asks_first: bool = False
    """It requests permission for every tool call, and then touches the files itself."""
    may_attach_mentions: bool = True
    """It may upload, unasked, a file that a prompt names with an @."""
    instructions: tuple[str, ...] = ()
    """The workspace's standing instructions that it does not load."""

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """The environment to start it in."""
        return dict(env)

    def provider(self, env: Mapping[str, str]) -> str | None:
        """Who gets the data, if the user's own settings show it."""
        return None

    def attachments(self, root: Path, read: Path) -> Iterable[Path]:
        """The files that it adds, unasked, to a read of this path. No link is resolved."""
        return ()

    def vet(self, root: Path) -> None:
        """Raises `SaysoError` if the workspace could steer it."""
