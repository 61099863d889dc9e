"""A test that the model wrote to show a bug, which guides its tries where there is no check."""

import json
from collections.abc import Iterable
from posixpath import basename

from ...core.check.verdict import is_test_file
from ...events import FileChange
from ..parsing.reply import ModelCall
from ..tools.definitions import RunShell, parse
from .code_blocks import edit_call
from .project import Project
from .splice import SpliceTarget


class Reproduction:
    """The test files as they were when such a test failed, and the call that ran it."""

    def __init__(self) -> None:
        self.run: ModelCall | None = None
        """The call that runs the test, once that has failed."""
        self._tests: dict[str, str] = {}

    def is_shown_by(self, failed: ModelCall) -> bool:
        """Whether a call that failed is the first to reproduce the bug."""
        match parse(failed, ())[1]:
            case RunShell(reproduces=True, background=False):
                return self.run is None
            case _:
                return False

    def keep(self, run: ModelCall, changes: Iterable[FileChange], project: Project) -> None:
        """Keep the tests among a try's changes. A new file that the command names is one too."""
        paths = (
            each.path
            for each in changes
            if is_test_file(each.path) or (not each.before and basename(each.path) in run.arguments)
        )
        self.run = run
        self._tests = {path: text for path in paths if (text := project.text(path))}

    def drop(self) -> None:
        self.run, self._tests = None, {}

    def edits(self, project: Project) -> list[ModelCall]:
        """The calls that put the tests back, in a workspace that was rolled back."""
        calls = (
            edit_call(SpliceTarget(path, old, ()), text)
            if (old := project.text(path))
            else ModelCall("write_file", json.dumps({"path": path, "content": text}))
            for path, text in self._tests.items()
        )
        return [call for call in calls if call]

    def is_in_place(self, project: Project) -> bool:
        return all(project.text(path) == text for path, text in self._tests.items())
