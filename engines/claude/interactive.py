"""Claude Code with its own interface, and the person's settings, hooks and dialogs."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Final

import msgspec

from ...config.agents import ClaudeAgent
from ...events import SaysoError
from ...sandbox.ask_command import ASK_VARIABLE
from ...sandbox.confinement import Confinement
from ...textfile import read_utf8
from ..agent_folder import uses_stand_ins
from ..base import ProgramRequirements
from ..interactive import InteractiveEngine
from ..program import environment
from .engine import QUIET, ClaudeEngine, relayed
from .home import ClaudeHome

_SETTINGS: Final = "--settings"
_APPEND: Final = "--append-system-prompt"
_ASK_HOOK: Final = {
    "matcher": "Read|Edit|Write|NotebookEdit|Grep",
    # It waits for a person.
    "hooks": [{"type": "command", "command": f'"${ASK_VARIABLE}" hook', "timeout": 86_400}],
}


class _GivenSettings(msgspec.Struct):
    env: dict[str, str | int | bool] = {}
    hooks: dict[str, list[object]] = {}


class InteractiveClaude(InteractiveEngine[ClaudeAgent], ClaudeEngine):
    refused_options = (
        *("--cloud", "--remote", "--environment", "--teleport", "--remote-control", "--rc"),
        *("--bg", "--background", "--desktop", "--tmux", "--worktree", "-w"),
    )

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        return environment(self.agent, base) | QUIET

    def home(self) -> ClaudeHome:
        return super().home().with_variables(self._settings[1].env)

    def requirements(self) -> ProgramRequirements:
        self.home().make_account()
        return super().requirements()

    def prepare(
        self, note: str, confinement: Confinement, env: Mapping[str, str], folder: Path
    ) -> tuple[Sequence[str], Mapping[str, str]]:
        (whole, given), home = self._settings, self.home()
        home.prepare(self.root)
        if uses_stand_ins(confinement):
            home.prepare_interface(self.root, confinement.requirements.stand_ins)
        hooks = dict(given.hooks)
        if ASK_VARIABLE in confinement.variables:
            hooks["PreToolUse"] = [*hooks.get("PreToolUse", ()), _ASK_HOOK]
        # Only the last of each option counts, so the person's are folded into sayso's.
        own = QUIET | relayed(confinement)
        settings = whole | {"env": given.env | own, "hooks": hooks}
        _, rest = _take(self.options, _SETTINGS)
        appended, rest = _take(rest, _APPEND)
        file, rest = _take(rest, f"{_APPEND}-file")
        appended = self._read(file) if file else appended
        # They may hold a key, which a command line would show to every user of the machine.
        (path := folder / "settings.json").write_bytes(msgspec.json.encode(settings))
        options = [_SETTINGS, str(path)]
        options += [_APPEND, text] if (text := f"{appended}\n\n{note}".strip()) else []
        options += ["--model", self.agent.model] if self.agent.model else []
        return [*options, *rest, *self.operands], {**env, **own}

    @cached_property
    def _settings(self) -> tuple[dict[str, Any], _GivenSettings]:
        """The person's `--settings`. They are read once, so what is asked about is what runs."""
        given = _take(self.options, _SETTINGS)[0] or "{}"
        text = given if given.lstrip().startswith("{") else self._read(given)
        try:
            whole = msgspec.json.decode(text, type=dict[str, Any])
            return whole, msgspec.convert(whole, _GivenSettings)
        except msgspec.DecodeError as error:
            raise SaysoError(f"{_SETTINGS} holds no settings of Claude Code's: {error}.") from error

    def _read(self, path: str) -> str:
        try:
            return read_utf8(self.root / path, "replace")
        except OSError as error:
            raise SaysoError(f"Cannot read {path}: {error.strerror}.") from error


def _take(arguments: Sequence[str], option: str) -> tuple[str, list[str]]:
    """An option's last value, and the arguments without that option."""
    value, rest, words = "", list[str](), iter(arguments)
    for word in words:
        name, equals, given = word.partition("=")
        if name == option:
            value = given if equals else next(words, "")
        else:
            rest.append(word)
    return value, rest
