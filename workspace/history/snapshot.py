"""The changes that came about while nothing could watch: all is saved first, and compared after.

That shows what changed and not who changed it, unless a tool is about to write these very files.
"""

from collections.abc import Callable, Collection, Iterable, Mapping

import msgspec

from ...events import Author, FileChange, FileState
from ...tree import Stamp
from .changes import folders_of, is_inside, name_of, stamp_at, state_of
from .exemptions import Exemptions
from .saving import Recorder, intent


class Snapshot:
    def __init__(self, recorder: Recorder, list_paths: Callable[[], Iterable[str]]) -> None:
        self._recorder, self._list_paths = recorder, list_paths
        self._author: Author = "unknown"
        self._before: Mapping[str, FileState] = {}

    @classmethod
    def of_files(cls, recorder: Recorder, files: Collection[str]) -> "Snapshot":
        """For a tool that writes these files, and no others."""
        files = [path for path in files if is_inside(recorder.root, path)]
        paths = [*dict.fromkeys(each for path in files for each in (path, *folders_of(path)))]
        snapshot = cls(recorder, lambda: paths)
        snapshot._author, snapshot._before = "agent", snapshot._look(())
        snapshot._require_leave(set())
        to_write = (p for p in paths if p in files or p not in snapshot._before)
        recorder.intend([intent(path, snapshot._before.get(path), "agent") for path in to_write])
        return snapshot

    @classmethod
    def of_workspace(
        cls, recorder: Recorder, exemptions: Exemptions, given_up: set[str]
    ) -> "Snapshot":
        """`given_up` are the files that the person lets go unsaved, for the whole session."""
        snapshot = cls(recorder, lambda: all_paths(exemptions))
        snapshot._before = snapshot._look(given_up)
        snapshot._require_leave(given_up)
        listed = {name_of(path): state for path, state in snapshot._before.items()}
        recorder.intend((), snapshot=recorder.store.save(msgspec.json.encode(listed)))
        return snapshot

    def close(self) -> None:
        before = self._before
        after = self._look([path for path, state in before.items() if state.blob is None])
        paths = sorted(before.keys() | after.keys())
        changes = [FileChange(p, before.get(p), after.get(p), self._author) for p in paths]
        self._recorder.report(changes, shows_ignored=self._author == "agent")

    def _look(self, unsaved: Collection[str]) -> dict[str, FileState]:
        root, unsaved = self._recorder.root, set(unsaved)
        stamps = [(path, stamp) for path in self._list_paths() if (stamp := stamp_at(root, path))]
        # Smallest first: if there is no room for all, source code matters more than data.
        stamps.sort(key=lambda each: each[1].size)
        states = ((path, self._state(path, stamp, path in unsaved)) for path, stamp in stamps)
        return {path: state for path, state in states if state}

    def _state(self, path: str, stamp: Stamp, is_unsaved: bool) -> FileState | None:
        if is_unsaved or path.endswith("/"):
            return state_of(stamp, None if is_unsaved else "")
        try:
            return self._recorder.try_saving(path, stamp)
        except FileNotFoundError:
            return None

    def _require_leave(self, given_up: set[str]) -> None:
        unsaved = {p: s.size for p, s in self._before.items() if s.blob is None}
        if new := sorted(unsaved.keys() - given_up, key=lambda path: -unsaved[path]):
            more = f" and {len(new) - 1:,} more" if new[1:] else ""
            self._recorder.require_leave(new[0] + more, sum(unsaved[path] for path in new))
            given_up.update(new)


def all_paths(exemptions: Exemptions) -> list[str]:
    paths = exemptions.paths_in("", with_history=False)
    return [path for path in paths if not (path.endswith("/") and exemptions.is_exempt(path))]
