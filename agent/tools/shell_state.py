"""The folder and the exported variables that last from one of a model's commands to the next.

Each command has a shell of its own. One that could change either reports both as it exits, and the
next starts with a `cd` and an `export`, as part of the command line that a question shows.
"""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from secrets import token_hex
from typing import Final
from weakref import WeakKeyDictionary

from msgspec import Struct

from ...core.command_line import split_commands
from ...core.text import printable
from ...events import Used
from ...patterns import regex
from ...sandbox.jobs import Jobs
from ...workspace.process import Output

_CHANGES_STATE: Final = regex(r"cd|pushd|popd|export|unset|source|\.|declare|eval|(de)?activate")
_KEYWORDS: Final = ("if", "then", "else", "do", "{", "!", "builtin", "command")
_NAME: Final = regex(r"(?!(PWD|OLDPWD|SHLVL|_)$)[A-Za-z_][A-Za-z0-9_]*")
_HEX: Final = "command -p od -An -v -tx1 | command -p tr -d ' \\n'"
_MAX_VARIABLE_CHARS: Final = 16_000

_KEPT: Final = "[Kept for later commands: "
_LOST: Final = "[The folder and the variables of earlier commands are gone.]"
_OUTSIDE: Final = "[A folder outside the project is not kept. The next command starts at its top.]"
_NO_FOLDER: Final = (
    "the folder and the variables of earlier commands are gone. "
    "The next command starts at the project's top"
)
_PRIVATE: Final = "[This command opened a private file, so what it exported is not kept.]"
_TOO_LARGE: Final = "[The variables are too large to keep.]"
_NOT_KEPT: Final = (
    "[The folder and variables do not last. Set them in the command that needs them.]"
)


class ShellState(Struct, frozen=True):
    folder: str = ""
    """Relative to the workspace."""
    variables: tuple[tuple[str, str | None], ...] = ()
    """Each variable that differs from a new shell's, with None for one that is unset."""

    def command_line(self, command: str, cwd: str = "") -> str:
        """A command with all that it starts from. `cwd` is a folder for this command alone."""
        folder = os.path.expanduser(cwd) or self.folder  # noqa: PTH111
        start = [f"cd -- {shlex.quote(folder)} || exit"] if folder else []
        for name, value in self.variables:
            start += [f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"]
        return "; ".join([*start, command])

    @property
    def notes(self) -> list[str]:
        """What the model is told after each command. A value could be a secret, so none is."""
        kept = [f"the folder {self.folder}"] if self.folder else []
        kept += (f"${name}" if v is not None else f"no ${name}" for name, v in self.variables)
        return [f"{_KEPT}{', '.join(kept)}]"] if kept else []


_AFTER_CALLS: Final = WeakKeyDictionary[Jobs, dict[str, ShellState]]()
"""The state after each call, for as long as the session that owns the jobs is open."""


class ReportedOutput(Output):
    """A command's output, which ends in the shell's report of its state."""

    def __init__(self) -> None:
        super().__init__()
        self._mark = f"sayso-{token_hex(6)}"
        self._report = re.compile(rf"\n?{self._mark}:([0-9a-f:]*)\n?")

    @property
    def prelude(self) -> str:
        """The shell code that makes the report."""
        environment = f"command -p env -0 | {_HEX}"
        report = (
            f'{{ set +eux; }} 2>/dev/null; printf "\\n{self._mark}:%s:%s:%s\\n" '
            f'"$(pwd -P | {_HEX})" "$_sayso" "$({environment})"'
        )
        return f"_sayso=$({environment}); trap {shlex.quote(report)} EXIT\n"

    @property
    def on_screen(self) -> str:
        return self._report.sub("", super().on_screen)

    @property
    def report(self) -> list[bytes]:
        """The folder, the old variables and the new, or nothing if the shell did not say."""
        found = self._report.search(self.text)
        fields = found[1].split(":") if found else []
        is_whole = len(fields) == 3 and all(each and len(each) % 2 == 0 for each in fields)
        return [*map(bytes.fromhex, fields)] if is_whole else []

    @property
    def last_lines(self) -> str:
        return "" if f"\n{self._mark}:" in self.text else super().last_lines


class LastingShell:
    """One try's shell state. It goes on from the last command that the model remembers."""

    def __init__(self, root: Path, jobs: Jobs) -> None:
        self._root, self._after_calls = root, _AFTER_CALLS.setdefault(jobs, {})
        self._state: ShellState | None = None
        self._is_lost = self._has_lost_folder = False

    def recall(self, calls: Sequence[Used]) -> None:
        if self._state is None:
            commands = [used for used in calls if used.tool == "shell"]
            known = [self._after_calls[c.call] for c in commands if c.call in self._after_calls]
            self._state = known[-1] if known else ShellState()
            told = commands[-1].output if commands and not known else ""
            self._is_lost, self._has_lost_folder = _KEPT in told, f"{_KEPT}the folder " in told

    def current(self) -> ShellState:
        """The state for the next command, less a folder that has been removed."""
        state = self._state or ShellState()
        if state.folder and not os.path.isdir(self._root / state.folder):  # noqa: PTH112
            self._state = state = ShellState()
            self._has_lost_folder = True
        return state

    def take_objection(self) -> str:
        """Why the next command must not run, if it was written for a folder that is not kept."""
        self.current()
        if not self._has_lost_folder:
            return ""
        self._is_lost = self._has_lost_folder = False
        return _NO_FOLDER

    def after(
        self, call: str, report: Sequence[bytes], *, moves: bool, opened_private: bool
    ) -> list[str]:
        """Take in a command's report, if it made one, and return the notes for the model."""
        state, notes = self._state or ShellState(), [_LOST] if self._is_lost else []
        if report:
            where = Path(os.fsdecode(report[0]).removesuffix("\n"))
            folder, variables = state.folder, _changed(*map(_variables, report[1:]))
            if moves and where.is_relative_to(self._root) and printable(str(where)) == str(where):
                folder = "" if where == self._root else str(where.relative_to(self._root))
            elif moves:
                folder = ""
                notes.append(_OUTSIDE)
            if opened_private and variables != state.variables:
                # A later command may have a network, from which such a file is hidden.
                variables = state.variables
                notes.append(_PRIVATE)
            if len(str(variables)) > _MAX_VARIABLE_CHARS:
                variables = state.variables
                notes.append(_TOO_LARGE)
            state = ShellState(folder, variables)
        self._state = self._after_calls[call] = state
        self._is_lost = False
        return [*notes, *state.notes]


def may_change_state(command: str) -> bool:
    return any(map(_sets_state, split_commands(command)))


def not_kept(command: str) -> list[str]:
    """The note for a command that ends by setting a folder or a variable which does not last."""
    last = [words for words in split_commands(command)[-1:] if words[0] in ("cd", "export")]
    return [_NOT_KEPT] if last else []


def _sets_state(words: list[str]) -> bool:
    program = next((word for word in words if word not in _KEYWORDS), "")
    return bool(_CHANGES_STATE.fullmatch(program)) or all("=" in word for word in words)


def _variables(listed: bytes) -> dict[str, str]:
    pairs = (each.partition("=") for each in listed.decode(errors="replace").split("\0"))
    return {name: value for name, _, value in pairs if _NAME.fullmatch(name)}


def _changed(before: dict[str, str], after: dict[str, str]) -> tuple[tuple[str, str | None], ...]:
    names = sorted(before.keys() | after.keys())
    return tuple((name, after.get(name)) for name in names if before.get(name) != after.get(name))
