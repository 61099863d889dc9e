"""What a half-typed slash command or @path could become."""

import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Final

from msgspec import Struct

from ...events import Status
from ..slash import COMMANDS, Slash

_TYPED: Final = re.compile(r"/([\w-]*)(?: +(\S*))?")
_MENTION: Final = re.compile(r"(?<!\S)@((?:[^\s/]+/)*)([^\s/]*)\Z")
_MAX_ENTRIES: Final = 5_000


class Completion(Struct, frozen=True):
    text: str
    usage: str
    description: str = ""


class Completer(Struct):
    workspace: Path = Path()
    status: Status | None = None
    models: tuple[str, ...] = ()

    def complete(self, draft: str) -> list[Completion]:
        if mention := _MENTION.search(draft, max(len(draft) - 1000, 0)):
            return self._paths(draft[: mention.start()], mention[1], mention[2])
        if not (typed := _TYPED.fullmatch(draft)):
            return []
        name, argument = typed[1].lower(), typed[2]
        if argument is None:
            return [each for each in self._commands() if each.text.startswith(f"/{name}")]
        choices = self._choices(COMMANDS[name]) if name in COMMANDS else []
        return [
            Completion(f"/{name} {c}", c) for c in choices if c.lower().startswith(argument.lower())
        ]

    def _commands(self) -> list[Completion]:
        own = self.status.commands if self.status else {}
        return [
            *(
                Completion(
                    f"/{c.name}{' ' * bool(c.argument)}", f"/{c.name} {c.argument}", c.description
                )
                for c in COMMANDS.values()
            ),
            *(
                Completion(f"/{n} ", f"/{n}", about)
                for n, about in own.items()
                if n not in COMMANDS
            ),
        ]

    def _choices(self, command: Slash) -> list[str]:
        """Read from the command's usage, where a word in lower case stands for itself."""
        choices: list[str] = []
        for word in command.argument.partition(" ")[0].strip("[]").split("|"):
            if word.islower():
                choices.append(word)
            elif word == "MODEL":
                choices += self.models
            elif self.status and word == "AGENT":
                choices += self.status.agents
            elif self.status and command.name == "task":
                choices += self.status.tasks
        return list(dict.fromkeys(choices))

    def _paths(self, before: str, folder: str, start: str) -> list[Completion]:
        names: list[str] = []
        with suppress(OSError, ValueError), os.scandir(self.workspace / folder) as entries:
            names += (each.name + "/" * each.is_dir() for each in islice(entries, _MAX_ENTRIES))
        shown = (
            name for name in sorted(names) if start or not name.startswith((".", "__pycache__"))
        )
        paths = (folder + name for name in shown if name.lower().startswith(start.lower()))
        return [Completion(before + _mention(path), path) for path in paths if path.isprintable()]


def _mention(path: str) -> str:
    return f'@"{path}" ' if " " in path else f"@{path}{' ' * (not path.endswith('/'))}"
