"""Finding out what an engine changed, and taking it back, with no use of the user's git.

A mark remembers how files were. Only those that then change are saved for good, before and after,
so a session's folder grows with its edits and not with its workspace.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import TypeVar

from anyio import from_thread, to_thread
from msgspec import Struct

from ..events import FileChange, SaysoError
from .blobs import DRAFT_NAME, Blobs
from .changes import name_of, net, swapped, unified_diff
from .ignore import Kind, walk_all
from .paths import real
from .revert import Reverted, folders_of, revert
from .snapshots import Image, Images, is_inside

__all__ = ["Checkpoints", "Mark", "Reverted", "net", "swapped"]

_T = TypeVar("_T")


class Mark(Struct, frozen=True):
    named: Collection[str] | None
    """The only paths that it covers; None for the whole workspace."""
    images: Mapping[str, Image]
    folders: frozenset[str]
    skipped: frozenset[str]


class Checkpoints:
    def __init__(self, root: Path, folder: Path) -> None:
        self._root, folder = real(root), real(folder)
        self._own = self._relative([folder, folder.parent])
        self._blobs = Blobs(folder)
        self._images = Images(self._root, near=folder.parent)
        self._lock = Lock()

    async def mark(self, paths: Sequence[Path] | None = None) -> Mark:
        """Remember the workspace, or just these files in it, whether or not they are ignored."""
        return await self._do("take a checkpoint", lambda: self._mark(paths))

    async def changes_since(self, mark: Mark) -> tuple[FileChange, ...]:
        return await self._do("save the changed files", lambda: self._changes_since(mark))

    async def diff(self, changes: Sequence[FileChange]) -> str:
        """A unified diff of the net effect."""
        return await self._do("read the saved files", lambda: unified_diff(changes, self._blobs))

    async def revert(self, changes: Sequence[FileChange]) -> Reverted:
        """Undo changes, which are given oldest first."""
        return await self._do(
            "finish rolling back", lambda: revert(self._root, self._blobs, changes)
        )

    async def drop_drafts(self) -> None:
        """Remove the half-written files that a crash left in the workspace."""
        await self._do("clear up after a crash", self._drop_drafts)

    def close(self) -> None:
        with self._lock:
            self._images.close()

    async def _do(self, what: str, work: Callable[[], _T]) -> _T:
        def locked() -> _T:
            with self._lock:
                return work()

        try:
            return await to_thread.run_sync(locked)
        except OSError as error:
            raise SaysoError(
                f"Could not {what}: {error}. Check the free space and the permissions there."
            ) from error

    def _drop_drafts(self) -> None:
        for kind, path, _ in walk_all(self._root, ignored_files=True, skip=self._own):
            if kind == "file" and DRAFT_NAME.fullmatch(Path(path).name):
                with suppress(OSError):  # Litter is no reason to refuse a resume.
                    (self._root / path).unlink()

    def _mark(self, paths: Sequence[Path] | None) -> Mark:
        named = None if paths is None else self._name(paths)
        return self._look(named, self._own, from_thread.check_cancelled)

    def _look(
        self, named: Collection[str] | None, skip: Collection[str], pause: Callable[[], None]
    ) -> Mark:
        found: dict[Kind, list[str]] = {"file": [], "folder": [], "skipped": []}
        if named is None:
            for kind, path, _ in walk_all(self._root, ignored_files=True, skip=skip):
                pause()
                found[kind].append(path)
        else:
            found["file"] = [path for path in named if is_inside(self._root, path)]
            folders = (folder for path in found["file"] for folder in folders_of(path))
            found["folder"] = [folder for folder in folders if (self._root / folder).is_dir()]
        images = self._images.take(found["file"], pause)
        return Mark(named, images, frozenset(found["folder"]), frozenset(found["skipped"]))

    def _changes_since(self, mark: Mark) -> tuple[FileChange, ...]:
        # An edit to .gitignore must not make the files of a folder look created, or deleted.
        now = self._look(mark.named, mark.skipped | self._own, _carry_on)
        hidden = [
            path
            for path in mark.images.keys() - now.images.keys()
            if not now.skipped.isdisjoint(folders_of(path))
        ]
        images = {**now.images, **self._look(hidden, (), _carry_on).images}

        changes: list[FileChange] = []
        for path in sorted(mark.images.keys() | images.keys()):
            old, new = mark.images.get(path), images.get(path)
            if old and new and old.same_as(new):
                continue
            for image in (old, new):
                if image and image.state.blob:
                    self._blobs.save(self._images.read(image.state.blob))
            before, after = old.state if old else None, new.state if new else None
            changes.append(FileChange(name_of(path), before, after))
        if changes:
            for folder in now.folders - mark.folders:
                self._blobs.note_folder(folder)
            self._blobs.sync()
        return tuple(changes)

    def _name(self, paths: Sequence[Path]) -> set[str]:
        given = [self._root / path for path in paths]
        # A write to a symlink may replace the link or go through it.
        named = self._relative([*map(real, given), *(real(p.parent) / p.name for p in given)])
        return {path for path in named if self._own.isdisjoint(folders_of(path))}

    def _relative(self, paths: Sequence[Path]) -> frozenset[str]:
        return frozenset(str(p.relative_to(self._root)) for p in paths if self._root in p.parents)


def _carry_on() -> None:
    """Changes that are found only in part could not be rolled back, so there is no stopping."""
