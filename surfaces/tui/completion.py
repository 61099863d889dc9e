"""What a draft can be completed to: a command, its argument, or a path after an @."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Final

from msgspec import Struct, field

from ...events import Status
from ...privacy.ignore import walk
from ...tree import name_in, parent_of
from ..slash import COMMANDS, Slash

EXITS: Final = ("/exit", "/quit")
_TYPED: Final = re.compile(r"/([\w:-]*)(?: +(\S*))?")
_MENTION: Final = re.compile(r"(?<!\S)@(\S*)\Z")
_MAX_ENTRIES: Final = 5_000
_MAX_FILES: Final = 200_000
_MAX_MATCHES: Final = 30


class PathFinder:
    """Finds paths that hold some letters in order.

    Textual's own matcher scores each way that each path could match, too slowly for a large tree.
    """

    def __init__(self, paths: Iterable[str] = ()) -> None:
        shortest_first = sorted(paths, key=len)
        self._paths = [(name_in(p).casefold(), p.casefold(), p) for p in shortest_first]
        self._latest = "", self._paths

    @classmethod
    def of(cls, workspace: Path) -> "PathFinder":
        """A finder of the files that are not ignored, and of their folders."""
        files: list[str] = []
        with suppress(OSError):
            files += (path for path, _ in islice(walk(workspace), _MAX_FILES))
        return cls(filter(None, dict.fromkeys([*files, *map(parent_of, files)])))

    def find(self, typed: str) -> Iterator[str]:
        """The matches, best first: in a file's own name, and with the letters together."""
        typed = typed.casefold()
        steps = (f"[^{letter}]*+{letter}" for letter in map(re.escape, typed))
        has_letters = re.compile("".join(steps)).match
        before, found = self._latest
        if typed != before:  # One more letter can only narrow the matches.
            among = found if typed.startswith(before) else self._paths
            found = [each for each in among if has_letters(each[1])]
            self._latest = typed, found
        yield from (path for name, _, path in found if name.startswith(typed))
        yield from (path for name, _, path in found if typed in name)
        yield from (path for _, whole, path in found if typed in whole)
        yield from (path for name, _, path in found if has_letters(name))
        yield from (path for _, _, path in found)


def mention_at_end(draft: str) -> re.Match[str] | None:
    return _MENTION.search(draft, max(len(draft) - 1000, 0))


class Completion(Struct, frozen=True):
    text: str
    usage: str
    description: str = ""


class Completer(Struct):
    workspace: Path = Path()
    status: Status | None = None
    models: tuple[str, ...] = ()
    finder: PathFinder = field(default_factory=PathFinder)

    def complete(self, draft: str) -> list[Completion]:
        if mention := mention_at_end(draft):
            before = draft[: mention.start()]
            return [Completion(before + _mention(path), path) for path in self._paths(mention[1])]
        if not (typed := _TYPED.fullmatch(draft)):
            return []
        name, argument = typed[1].lower(), typed[2]
        if argument is None:
            commands = self._commands()
            # A command in a subfolder is also found by its own name.
            starts = (f"/{name}", f":{name}")
            return [*dict.fromkeys(c for start in starts for c in commands if start in c.text)]
        choices = self._choices(COMMANDS[name]) if name in COMMANDS else []
        return [
            Completion(f"/{name} {c}", c) for c in choices if c.lower().startswith(argument.lower())
        ]

    def _commands(self) -> list[Completion]:
        own = self.status.commands if self.status else {}
        found = [
            Completion(f"/{n} " if c.argument else f"/{n}", f"/{n} {c.argument}", c.description)
            for n, c in COMMANDS.items()
        ]
        found += (Completion(name, name, "Leave sayso") for name in EXITS)
        return found + [Completion(f"/{n} ", f"/{n}", own[n]) for n in own if n not in COMMANDS]

    def _choices(self, command: Slash) -> list[str]:
        """The completions of a command's argument: its usage's own words, or the known names."""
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

    def _paths(self, typed: str) -> list[str]:
        """The names in a folder that start as typed, ignored ones too, and then looser matches."""
        folder = typed[: typed.rfind("/") + 1]
        start, names = typed.removeprefix(folder).lower(), list[str]()
        with suppress(OSError, ValueError), os.scandir(self.workspace / folder) as entries:
            names += (f"{e.name}/" if e.is_dir() else e.name for e in islice(entries, _MAX_ENTRIES))
        shown = (name for name in names if start or not name.startswith((".", "__pycache__")))
        listed = sorted(folder + name for name in shown if name.lower().startswith(start))
        loose = islice(self.finder.find(typed), _MAX_MATCHES) if start or not names else ()
        return [path for path in dict.fromkeys(chain(listed, loose)) if path.isprintable()]


def _mention(path: str) -> str:
    if " " in path:
        return f'@"{path}" '
    return f"@{path}" if path.endswith("/") else f"@{path} "
