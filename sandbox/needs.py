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
    programs: tuple[Path, ...] = ()
    """What it runs from, so that this stays in sight even below /tmp."""
    variables: tuple[str, ...] = ()
    """Patterns for the names of the variables that it keeps, though they look like secrets."""
    environ: dict[str, str] = {}
    """Its own proxy and certificate variables, which the relay then goes by."""


class View(Value, frozen=True):
    """A copy of the workspace, in the workspace's place."""

    folder: Path
    lent: tuple[str, ...] = ()
    """What it holds of the workspace itself, read-only."""
    is_apart: bool = False
    """It is an empty folder with a path of its own, and the workspace is out of sight."""
