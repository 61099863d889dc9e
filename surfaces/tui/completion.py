"""What a half-typed slash command could become."""

import re
from dataclasses import dataclass
from typing import Final

from ...events import Status
from ..slash import COMMANDS, Slash

_TYPED: Final = re.compile(r"/([a-z]*)(?: +(\S*))?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    usage: str
    description: str = ""


def complete(draft: str, status: Status | None) -> list[Completion]:
    if not (typed := _TYPED.fullmatch(draft)):
        return []
    name, argument = typed[1].lower(), typed[2]
    if argument is None:
        return [
            Completion(
                f"/{c.name}{' ' * bool(c.argument)}", f"/{c.name} {c.argument}", c.description
            )
            for c in COMMANDS.values()
            if c.name.startswith(name)
        ]
    choices = _choices(COMMANDS[name], status) if name in COMMANDS else []
    return [Completion(f"/{name} {c}", c) for c in choices if c.startswith(argument.lower())]


def _choices(command: Slash, status: Status | None) -> list[str]:
    """Read from the command's usage, where a word in lower case stands for itself."""
    choices: list[str] = []
    for word in command.argument.partition(" ")[0].strip("[]").split("|"):
        if word.islower():
            choices.append(word)
        elif status and word == "AGENT":
            choices += status.agents
        elif status and command.name == "task":
            choices += status.tasks
    return choices
