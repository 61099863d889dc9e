"""Guarding what a mount cannot: the names of what git, editors and agents run by themselves.

Only what exists can be made read-only, and a symlink cannot be. So the watcher refuses a program
these names. In a folder of the program's own making, as a test's, they are allowed, and renamed at
its end. What it was not seen to make may be the person's, and is only ever named.
"""

import errno
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from ..privacy.protected import LIMITS_FILE, is_protected_name
from ..tree import REMADE, listing, name_in, walk
from ..workspace.files.operations import legible
from ..workspace.history.writes import Observer, Write


class Guard:
    """Sees one program's writes, and refuses those that would make or move a protected path."""

    has_unsaved_appends = False

    def __init__(
        self,
        root: Path | None,
        find_protected: Callable[[], Collection[Path]] = tuple,
        protected: Collection[Path] = (),
        absent: Collection[Path] = (),
        links: Mapping[Path, Path] | None = None,
        opened: Collection[Path] = (),
    ) -> None:
        """`root` is the workspace, or None if the program cannot reach it.

        `protected` were there at its start. Nothing may appear at the `absent` paths, and the
        `links` must stay as they are. `opened` are the folders of git's that it may write to.
        """
        self.root, self.find_protected, self.protected = root, find_protected, protected
        self.absent, self.links, self.opened = absent, links or {}, opened
        self._fixed = {*map(str, absent), *map(str, self.links)}
        self._protected = set(map(str, protected))
        self._ways = {str(up) for path in absent for up in path.parents}
        self._open = tuple(f"{folder}/" for folder in opened)
        self._folders, self._own = set[str](), set[str]()
        """The folders that the program has made, and the protected paths that it made in those."""
        self._refused: dict[str, None] = {}

    def before(self, write: Write) -> None:
        if write.kind == "status":
            return
        for path in filter(None, (write.path, write.to)):
            self._judge(path, write)
        if write.kind == "make_folder":
            self._folders.add(write.path)
        if write.kind == "remove":
            self._folders.discard(write.path)
            self._own.discard(write.path)
        if write.to:
            self._judge_move(write.path, write.to)
        if write.kind == "exchange":
            self._judge_move(write.to, write.path)

    def withdraw(self) -> None:
        pass

    def appeared(self) -> set[Path]:
        """The protected paths that are new or changed since the start, and so not read-only."""
        # A new .sayso.toml can only tighten.
        new = {p for p in self.find_protected() if p.name != LIMITS_FILE} - {*self.protected}
        new |= {link for link, target in self.links.items() if _target(link) != target}
        return new | set(filter(os.path.lexists, self.absent))

    def tidy(self, recording: Observer | None) -> list[str]:
        """Once the program has ended, rename the protected paths it made. Returns notes for it."""
        notes = [f"[Commands may not make or change {self._name(p)}.]" for p in self._refused]
        for path in map(Path, filter(os.path.lexists, sorted(self._own, reverse=True))):
            try:
                aside = _free_name(path)
                if recording:
                    recording.before(Write("rename", str(path), str(aside)))
                done = f"It was renamed to {path.rename(aside).name}"
            except OSError as error:
                done = f"It could not be renamed ({error.strerror}). Look at it before you go on"
            notes.append(f"[Commands may not make {self._name(path)}. {done}.]")
        return notes

    def warnings(self) -> list[str]:
        return [
            f"{self._name(path)} was made or changed while a command ran, and is left as it is."
            " git, an editor or an agent may act on it, so look at it if it is not yours."
            for path in sorted(self.appeared())
        ]

    def _judge(self, path: str, write: Write) -> None:
        is_link = write.kind == "make" and path in self._ways
        if path in self._fixed or is_link:
            self._refuse(path)
        if (top := self._protected_part(path)) and top not in self._own:
            if top.rpartition("/")[0] not in self._folders or os.path.lexists(top):
                self._refuse(top)
            self._own.add(top)

    def _judge_move(self, source: str, target: str) -> None:
        if target in self._ways and os.path.islink(source):  # noqa: PTH114
            self._refuse(target)
        for tail in _tails(source) if target in self._ways or self._is_inside(target) else ():
            top = self._protected_part(target + tail)
            if target + tail in self._fixed:
                self._refuse(target + tail)
            elif top and source + tail in self._own:
                self._own.add(top)
            elif top and top not in self._own:
                self._refuse(top)
        if source in self._folders:
            self._folders.add(target)

    def _is_inside(self, path: str) -> bool:
        return self.root is not None and path.startswith(f"{self.root}/")

    def _protected_part(self, path: str) -> str | None:
        """The outermost protected file or folder on the way to a path."""
        if not self._is_inside(path) or f"{path}/".startswith(self._open):
            return None
        so_far = str(self.root)
        for part in path.removeprefix(f"{so_far}/").split("/"):
            so_far += f"/{part}"
            if part in REMADE:
                break
            if part != LIMITS_FILE and (is_protected_name(part) or so_far in self._protected):
                return so_far
        return None

    def _refuse(self, path: str) -> None:
        if not (path.endswith("/.git") and Path(path) in self.protected):  # `git status` tries to.
            self._refused[path] = None
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    def _name(self, path: Path | str) -> str:
        return legible(os.path.relpath(path, self.root) if self.root else str(path))


def _tails(top: str) -> Iterator[str]:
    """All that a folder holds, each as an ending to its path."""
    for _, entries in walk(lambda folder: listing(top, folder)) if not os.path.islink(top) else ():  # noqa: PTH114
        for path in [*entries]:
            yield f"/{path.rstrip('/')}"
            if name_in(path) in REMADE:
                del entries[path]


def _target(link: Path) -> Path | None:
    with suppress(OSError):
        return link.readlink()
    return None


def _free_name(path: Path) -> Path:
    names = (f"blocked{f'-{n}' if n > 1 else ''}-{path.name.lstrip('.')}" for n in count(1))
    return next(new for new in map(path.with_name, names) if not os.path.lexists(new))
