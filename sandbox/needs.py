"""What an engine's program needs in order to work when confined, and the copy that it may see."""

from pathlib import Path

from ..events import Value


class Needs(Value, frozen=True, kw_only=True):
    api: str = ""
    """The base URL of its model's API. It is given the relay's in its place."""
    hosts: tuple[str, ...] = ()
    """Its own other hosts, such as the one that renews a login."""
    state: tuple[Path, ...] = ()
    """The folders that it writes to. Each is made if it is missing."""
    settings: tuple[Path, ...] = ()
    """What it may read and not change, whether or not that is in `state`, or exists."""
    hidden: tuple[Path, ...] = ()
    """Its own files that it must not read."""
    stand_ins: dict[Path, Path] = {}
    """What in `state` tells of other work, each with what it gets in its place."""
    obstacle: str = ""
    """Why its traffic cannot pass the relay, if it cannot. It then has the machine's network."""
    uses_keychain: bool = False
    programs: tuple[Path, ...] = ()
    """What it runs from, so that this stays in sight."""
    variables: tuple[str, ...] = ()
    """Patterns for the names of the variables that it keeps."""
    environ: dict[str, str] = {}
    """Its own proxy and certificate variables, which the relay then goes by."""


class Copy(Value, frozen=True):
    """A copy of the workspace, in the workspace's place."""

    folder: Path
    lent: tuple[str, ...] = ()
    """What it holds of the workspace itself, read-only."""
    is_apart: bool = False
    """It is an empty folder with a path of its own, and the workspace is out of sight."""


class Sight(Value, frozen=True):
    """How the view is laid out for a program of an agent off the machine."""

    copy: Copy | None
    """None for a git command that the person has allowed, which needs the real repository."""
    added: tuple[Path, ...] = ()
    """What the person has let it see outside the workspace."""
    ground: Path | None = None
    """An empty folder to be its root, through which files can be handed in while it runs."""
