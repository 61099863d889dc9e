"""Sorting all that has changed since the first check: the work, edits to tests, and output."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from ...agent.repair.project import Project
from ...core.check import edits_to_tests
from ...core.check.verdict import is_test_file
from ...core.state.turn import Turn
from ...events import CheckFinished, FileChange, FileState
from ...privacy.ignore import ignored_in
from ...tree import listing, name_in, parent_of
from ...workspace.history.changes import by_path, net, path_of, text_of
from ..workspace import Workspace


class SortedEdits(NamedTuple):
    has_work: bool
    to_tests: Sequence[FileChange]
    """The changes, or the parts of them, that a control run takes back."""
    are_attributed: bool
    """Whether all the edits to tests are known to be the attempt's."""
    outputs: Sequence[FileChange]
    """What builds and checks have left, which could pass a control run in the code's place."""
    with_exits: tuple[str, ...]


class EditSorter:
    """Sorts a turn's changes. Every method reads the disk."""

    def __init__(self, workspace: Workspace, turn: Turn, first: CheckFinished) -> None:
        self._root, self._store = workspace.root, workspace.history.store
        self._project = Project(workspace.root, workspace.privacy)
        self._turn, self._first = turn, first
        self._is_ignored = ignored_in(workspace.root)

    def edits(self) -> SortedEdits:
        histories, own = by_path(self._turn.changes), self._turn.attempts[-1].changes
        worked_on = {change.path for change in own}
        to_tests, outputs, exits = list[FileChange](), list[FileChange](), list[str]()
        has_work, are_attributed = False, True
        for change in net(self._turn.changes):
            authors = {each.author for each in histories[change.path]}
            is_work = (change.path in worked_on or "job" in authors) and not self._is_litter(change)
            has_work |= is_work
            is_source = is_work or (change.before and not self._is_ignored(path_of(change.path)))
            edit, has_exit = self._read(change) if is_source else (None, False)
            if edit:
                to_tests.append(edit)
                are_attributed &= "unknown" not in authors
            elif "unknown" not in authors and (not is_work or self._is_ignored(change.path)):
                outputs.append(change)
            exits += [change.path] if has_exit else []
        return SortedEdits(has_work, to_tests, are_attributed, outputs, tuple(exits))

    def tests_among(self, changes: Iterable[FileChange]) -> tuple[str, ...]:
        """The existing tests that a run of the check has changed, and the first did not."""
        usual = {change.path for change in self._turn.first_writes}
        new = (c for c in net([*changes]) if c.before and c.path not in usual)
        return tuple(c.path for c in new if not self._is_ignored(c.path) and self._read(c)[0])

    def _is_litter(self, change: FileChange) -> bool:
        """Whether the change is one that the check leaves behind, whoever runs it."""
        first = next((c for c in self._turn.first_writes if c.path == change.path), None)
        return bool(first and (not first.before or self._is_ignored(path_of(change.path))))

    def _read(self, change: FileChange) -> tuple[FileChange | None, bool]:
        """The part of a change that is an edit to tests, and whether the rest adds an exit."""
        path, check = change.path, self._check_for(change)
        old, new = (text_of(state, self._store) for state in (change.before, change.after))
        if (change.before and old is None) or (change.after and new is None):
            is_test = edits_to_tests.is_test_file_or_setting(path, bool(change.before), check)
            return change if is_test else None, False
        bare = edits_to_tests.without_test_edits(path, old, new, check)
        has_exit = edits_to_tests.adds_an_exit(old, bare)
        if bare == new:
            return None, has_exit
        if bare == old or bare is None or not change.after:
            return change, has_exit
        part = FileState(self._store.save(bare), change.after.mode, size=len(bare))
        return replace(change, before=part), has_exit

    def _check_for(self, change: FileChange) -> edits_to_tests.Check:
        path, names = path_of(change.path), set[str]()
        for folder in {"", parent_of(path)}:
            with suppress(OSError):
                names.update(map(name_in, listing(self._root, folder)))
        check = edits_to_tests.Check(self._first.command, self._first.output, frozenset(names))
        if not change.before or edits_to_tests.is_code(path):
            return check
        texts = self._project.texts(path)
        readers = [
            each for each, text in texts if name_in(path) in text and edits_to_tests.is_code(each)
        ]
        return replace(check, is_test_data=bool(readers) and all(map(is_test_file, readers)))
