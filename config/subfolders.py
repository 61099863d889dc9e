"""The limits that a `.sayso.toml` in a subfolder sets, which bind that subfolder alone."""

from collections.abc import Iterable
from pathlib import Path

from ..events import Subfolder
from .loader import Config, read_repository
from .toml import ConfigError


def read_subfolders(
    config: Config, files: Iterable[Path]
) -> tuple[list[Subfolder], dict[Subfolder, str]]:
    """The limits that these files set, and for each unreadable one the strictest, with the cause.

    The files that bind the whole session are passed over.
    """
    limits, unread = list[Subfolder](), dict[Subfolder, str]()
    for file in (file for file in files if file.parent not in config.folders):
        folder = str(file.parent)
        try:
            given = read_repository(file, [])
        except ConfigError as error:
            unread[Subfolder(folder, local_only=True)] = str(error)
            continue
        found = Subfolder(
            folder, given.privacy.private, given.local_only, given.privacy.deny_agents
        )
        if found != Subfolder(folder):
            limits.append(found)
    return limits, unread
