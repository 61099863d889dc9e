"""Undoing what a mount cannot prevent.

Only what exists can be made read-only, and a symlink cannot be. Placeholders would litter the
workspace, and could not stand in every folder. So protected files that appear while a command runs
are renamed when it ends. They are not deleted, since a person may have made one meanwhile.
"""

import os
import stat
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from msgspec import Struct

from ..privacy import Privacy
from ..privacy.scan import survey
from ..workspace.files import legible


class Watch(Struct, frozen=True):
    """How things stood before a command."""

    root: Path | None
    """None if the program cannot reach the workspace."""
    privacy: Privacy | None = None
    protected: frozenset[Path] = frozenset()
    unseen: frozenset[Path] = frozenset()
    """What the survey did not look into."""
    absent: frozenset[Path] = frozenset()
    """Other paths at which nothing may appear."""
    links: Mapping[Path, Path] = {}

    def tidy(self) -> list[str]:
        """Put things right, and say what was done."""
        return [self._put_right(path) for path in sorted(self.wrong(), reverse=True)]

    def wrong(self) -> set[Path]:
        wrong: set[Path] = set()
        if self.root and self.privacy:
            found = self.privacy.look()
            named = set(found.protected)
            # A look does not enter a private folder, though the command may have made it.
            for path in set(found.private) - self.unseen:
                if self.root in path.parents and not path.is_symlink():
                    named.update(survey(path, lambda _: False).protected)
            new = (path for path in named - self.protected if self.unseen.isdisjoint(path.parents))
            # A new .sayso.toml can only tighten.
            wrong = {path for path in new if path.name != ".sayso.toml"}
        wrong |= {link for link, target in self.links.items() if _target(link) != target}
        for path in filter(os.path.lexists, self.absent):
            # A new link on the way may lead anywhere, so the link is what gets renamed.
            wrong.add(next(filter(Path.is_symlink, reversed(path.parents)), path))
        return wrong

    def _put_right(self, path: Path) -> str:
        name = legible(os.path.relpath(path, self.root) if self.root else str(path))
        done: list[str] = []
        try:
            if not os.access(path.parent, os.W_OK):
                path.parent.chmod(path.parent.stat().st_mode | stat.S_IRWXU)
            if os.path.lexists(path):
                done.append(f"renamed to {path.rename(_free_name(path)).name}")
            if path in self.links:
                path.symlink_to(self.links[path])
                done.append("put back as it was")
        except OSError as error:
            done.append(f"not put right ({error.strerror}). Look at it before you go on")
        return f"[Commands may not make or change {name}. It was {', and '.join(done)}.]"


def _target(link: Path) -> Path | None:
    return link.readlink() if link.is_symlink() else None


def _free_name(path: Path) -> Path:
    names = (f"blocked{f'-{n}' if n > 1 else ''}-{path.name.lstrip('.')}" for n in count(1))
    return next(new for new in map(path.with_name, names) if not os.path.lexists(new))
