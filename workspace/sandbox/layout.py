"""What a confined program may see and change, whichever sandbox enforces it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

from msgspec import Struct

from ..paths import real

_MAX_LINKS: Final = 40


class Layout(Struct, frozen=True):
    """No path has a symlink in it, but for `links`. Of two nested paths, the inner one decides."""

    cwd: Path
    writable: frozenset[Path] = frozenset()
    read_only: frozenset[Path] = frozenset()
    hidden: frozenset[Path] = frozenset()
    scratch: frozenset[Path] = frozenset()
    """Shared folders, which the program gets empty and to itself."""
    links: frozenset[Path] = frozenset()
    """The symlinks by which those paths are reached."""
    variables: Mapping[str, str] = {}
    """Set for the program, and not for the sandbox around it."""
    network: bool = False
    hides_only: bool = False
    """Nothing is taken away but what is `hidden`."""

    def can_write(self, path: Path) -> bool:
        return not self.writable.isdisjoint(path.parents)

    @property
    def pinned(self) -> frozenset[Path]:
        """Folders that must keep their names, as what they hold is known by its path."""
        guarded = self.hidden | self.read_only | self.links
        return frozenset(filter(self.can_write, {up for path in guarded for up in path.parents}))


def links_to(path: Path) -> Iterator[Path]:
    """Each symlink that is followed on the way to a path, by where it really lies."""
    for _ in range(_MAX_LINKS):
        link = next(filter(os.path.islink, (*reversed(path.parents), path)), None)
        if link is None:
            return
        yield real(link.parent) / link.name
        path = link.parent / link.readlink() / path.relative_to(link)
