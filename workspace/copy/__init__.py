"""The copy of a workspace that a cloud engine works on: the view's files, and no history.

`selection` says what goes in, `mirror` puts it there, `git` gives it a repository, and `edits`
finds what the engine did. `sync` keeps both sides in step while it works. `commits` reads what it
committed, and `recommit` plans the same for the person's repository. An engine can leave anything
in the copy, so all reads go through `tree`.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import Final, TypeVar

from ...disk import locked
from ...events import Extent, SaysoError
from ...privacy import Masks
from ...privacy.view import View
from ..history.history import doing
from ..history.store import Store
from .commits import CommitReader, CopyCommits
from .edits import Changes, CopyComparison
from .mirror import Mirror
from .selection import CopySelection
from .sync import CopySync
from .tree import Tree

__all__ = ["Changes", "WorkspaceCopy"]

_T = TypeVar("_T")
_FOLDER: Final = "workspace"
_MERGE_BYTES: Final = 1_000_000_000


class WorkspaceCopy:
    def __init__(
        self,
        view: View,
        home: Path,
        store: Store,
        others: Iterable[Path] = (),
        masks: Masks | None = None,
    ) -> None:
        """A copy in `home`, a folder of sayso's for it alone. An engine may see only `folder`.

        `others` are the homes of other copies. Those that a crash left behind are removed.
        """
        self._others, self._claim = others, ExitStack()
        self._selection, self._home = CopySelection(view, home), home
        self._store, self._masks = store, masks or Masks()
        self.folder = home / _FOLDER
        self.dependencies: tuple[str, ...] = ()
        """Folders such as .venv, which are to be lent to the engine and not copied."""
        self._mirror: Mirror | None = None
        self._is_whole, self._builder = False, ""
        self._lock = Lock()

    async def refresh(
        self, *, link_dependencies: bool = False, builder: str = "", keeps_head: bool = False
    ) -> None:
        """Make the copy equal to the view. A dependency folder gets a mount point, or a link.

        What a `builder` has built there stays, for as long as no one else uses the copy.
        """
        keeps_builds, self._builder = bool(builder) and builder == self._builder, builder
        work = partial(self._refresh, link_dependencies, keeps_builds, keeps_head)
        await self.do("copy the workspace", work)

    async def add(self, path: Path) -> None:
        await self.do("copy the workspace", lambda: self._mirror and self._mirror.add(path))

    async def measure(self) -> Extent:
        """The number and the total size of the files that the copy would hold."""
        files = (await self.do("read the workspace", self._selection.plan)).files
        return Extent(len(files), sum(status.st_size for status in files.values()))

    async def changes(self, limit: float = _MERGE_BYTES, *, leaves_built: bool = False) -> Changes:
        """What the engine did since `refresh`, with the content kept in the store.

        The new content is at most `limit` bytes in all. The smallest files come first.
        """
        what = "collect the edits from the copy of the workspace"
        return await self.do(what, lambda: self._changes(limit, leaves_built))

    async def follow(self) -> CopySync:
        """Start to follow both sides' changes. Each step of the sync is to be run by `do`."""
        what = "follow the copy of the workspace"
        return await self.do(what, lambda: CopySync(self._finished(), self.folder, self._store))

    async def commits(self) -> CopyCommits:
        """What the engine committed since `refresh`. A SaysoError says why it cannot be read."""
        return await self.do("read the commits", lambda: CommitReader(self._finished()).run())

    def close(self) -> None:
        with self._lock:
            self._discard()

    async def do(self, what: str, work: Callable[[], _T]) -> _T:
        """Do some work on the copy in a thread, while no other is done."""

        def alone() -> _T:
            with self._lock:
                return work()

        return await doing(what, alone, where=f"at {self._home.parent}")

    def _refresh(self, links: bool, keeps_builds: bool, keeps_head: bool) -> None:
        self._is_whole = False
        try:
            if self._mirror is None:
                self._move_in()
            _make_folder(self._home)
            if self._mirror is None:
                spool = TemporaryFile(dir=self._home, buffering=0)  # noqa: SIM115
                self._mirror = Mirror(self._selection, self.folder, spool, self._masks)
            plan = self._mirror.refresh(
                links=links, keeps_builds=keeps_builds, keeps_head=keeps_head
            )
        except OSError:
            self._discard()  # If the copy filled the disk, the log needs the room back.
            raise
        self.dependencies = tuple(sorted(path.rstrip("/") for path in plan.dependencies))
        self._is_whole = True

    def _changes(self, limit: float, leaves_built: bool) -> Changes:
        return CopyComparison(self._finished(), self._store, limit).run(leaves_built=leaves_built)

    def _finished(self) -> Mirror:
        if not (self._mirror and self._is_whole):
            raise SaysoError("The copy of the workspace was not finished. Run the turn again.")
        Tree(self._home, is_ours=True).entries("")  # The folder itself may have been locked.
        return self._mirror

    def _move_in(self) -> None:
        for home in self._others:
            if os.path.lexists(home / _FOLDER):  # Its session claims a home before it fills it.
                with suppress(OSError), locked(home, is_folder=True):
                    _remove(home)
        self._home.mkdir(0o700, parents=True, exist_ok=True)
        self._claim.enter_context(locked(self._home, is_folder=True))

    def _discard(self) -> None:
        if self._mirror:
            self._mirror.objects.file.close()
        self._mirror = None
        with self._claim, suppress(OSError):
            _remove(self._home)


def _make_folder(home: Path) -> None:
    """Unlock the copy's folder, or make it in place of whatever else has its name."""
    if _FOLDER in Tree(home, is_ours=True).entries(""):
        (home / _FOLDER).unlink()
    (home / _FOLDER).mkdir(0o700, exist_ok=True)


def _remove(home: Path) -> None:
    tree = Tree(home, is_ours=True)
    for path in reversed([path for _, entries in tree.walk() for path in entries]):
        tree.remove(path)
    home.rmdir()
