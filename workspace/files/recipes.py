"""Skills and command files: finding them, reading their front matter, and filling them in."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from textwrap import shorten
from typing import Final, Self

from msgspec import Struct

from ...events import SaysoError
from ...patterns import regex
from ...privacy import Privacy
from ...textfile import open_text
from ..paths import locate

NAME: Final = r"[a-z0-9][a-z0-9_.:-]{0,127}"
MAX_CHARS: Final = 100_000

_HEADER: Final = regex(r"\A\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
# Not a YAML parser: that reads 273 public files no differently, adds 30 ms to each start, and
# refuses a header with `description: Use when: ...` or `argument-hint: [a] [b]`.
_FIELD: Final = regex(r"^([\w-]+): *(?:[>|][-+]?$)?(.*(?:\n+[ \t-].*)*)", re.MULTILINE)
_PLACE: Final = regex(
    r"(?P<escape>(?<!\\)\\)?\$(?:ARGUMENTS(?:\[(?P<index>\d{1,3})\])?"
    r"|(?P<digit>\d)(?(escape)|\b(?![.,]\d))|(?P<name>[A-Za-z_]\w*))"
)
_INLINE: Final = regex(
    r"(?<![^\s(\[:*=\"'])!`([^`\n]+)`|^```![ \t]*\n(.*?)\n```$", re.MULTILINE | re.DOTALL
)
_UNSUPPORTED: Final = {
    "allowed-tools": "a file cannot approve a tool",
    "disallowed-tools": "use a hook to deny a tool",
    "hooks": "hooks come only from your config",
    "model": "/model and rules choose the agent",
    "effort": "the agent's config sets its thinking",
    "context": "it runs in the conversation",
    "agent": "it runs in the conversation",
    "subtask": "it runs in the conversation",
    "paths": "it is offered for every file",
    "shell": "commands run in bash",
}
_UNFILLED: Final = {
    "${CLAUDE_PLUGIN_ROOT}": "sayso has no plugins, so write the path instead",
    "${CLAUDE_PLUGIN_DATA}": "sayso has no plugins, so write a path instead",
    "${CLAUDE_SESSION_ID}": "it is not filled in",
    "${CLAUDE_EFFORT}": "it is not filled in",
}


class FilledRecipe(Struct, frozen=True):
    text: str
    inline: Mapping[str, str] = {}
    """The inline commands, each by how it is written in the text."""
    notice: str = ""
    typed: str = ""
    is_from_workspace: bool = False


class Recipe(Struct, frozen=True):
    """A skill or a command. Its text is read again each time that it is used."""

    name: str
    file: Path
    is_skill: bool
    description: str
    fields: Mapping[str, str]
    root: Path
    unsupported: str
    """The sentence that names what has no effect in the file, if there is any."""

    @classmethod
    def read(cls, name: str, file: Path, root: Path, *, is_skill: bool) -> Self:
        head = _start_of(file, MAX_CHARS)
        header = found[1] if (found := _HEADER.match(head)) else ""
        fields = {key.lower(): text.strip().strip("\"'") for key, text in _FIELD.findall(header)}
        text = fields.get("description") or _HEADER.sub("", head).strip().partition("\n")[0]
        # By whole words: half of a secret would not be found.
        description = shorten(f"{text} {fields.get('when_to_use', '')}", 200)
        lacks = [f"`{key}` ({why})" for key, why in _UNSUPPORTED.items() if key in fields]
        lacks += [f"`{key}` ({why})" for key, why in _UNFILLED.items() if key in head]
        unsupported = f"/{name} is used without {', '.join(lacks)}." if lacks else ""
        return cls(name, file, is_skill, description, fields, root, unsupported)

    @property
    def is_for_model(self) -> bool:
        return self.is_skill and not self._says("disable-model-invocation", "true", "yes")

    @property
    def is_for_person(self) -> bool:
        return not self._says("user-invocable", "false", "no")

    def filled_in(self, arguments: str = "") -> FilledRecipe:
        """The text with its arguments, which also go at the end if one of them has no place."""
        if len(whole := _start_of(self.file, MAX_CHARS + 1)) > MAX_CHARS:
            raise SaysoError(f"{self.file} is longer than the limit of {MAX_CHARS:,} characters.")
        folder = str(self.file.parent.resolve())
        body = _HEADER.sub("", whole).strip().replace("${CLAUDE_SKILL_DIR}", folder)
        body = body.replace("${CLAUDE_PROJECT_DIR}", str(self.root))
        given = _Arguments(arguments, re.findall(r"\w+", self.fields.get("arguments", "")))
        fill = given.fill

        # Commands are found first, so that an argument cannot become one.
        inline = {fill(at[0]): fill(at[1] or at[2]) for at in _INLINE.finditer(body)}
        parts = [fill(body), arguments if given.unplaced else ""]
        parts += [f"[This skill's files are in {folder}.]"] if self.is_skill else []
        text = "\n\n".join(filter(None, parts))
        typed, is_from_workspace = (
            f"/{self.name} {arguments}".strip(),
            self.file.is_relative_to(self.root),
        )
        return FilledRecipe(text, inline, self.unsupported, typed, is_from_workspace)

    def _says(self, key: str, *words: str) -> bool:
        return self.fields.get(key, "").partition("#")[0].strip().lower() in words


def find_recipes(own_folder: Path, privacy: Privacy) -> tuple[dict[str, Recipe], list[str]]:
    """The recipes by name, and why others were left out. The user's outrank a repository's."""
    found, problems = dict[str, Recipe](), list[str]()
    for name, file, is_skill in _files(own_folder, Path(privacy.root)):
        try:
            if not re.fullmatch(NAME, name):
                raise SaysoError("a name takes only letters, digits, `-`, `_` and `.`")
            if name not in found:
                require_public(file, privacy)
                found[name] = Recipe.read(name, file, Path(privacy.root), is_skill=is_skill)
        except (OSError, ValueError, SaysoError) as error:
            problems.append(f"{file} is left out: {str(error).rstrip('.')}.")
    return found, problems


def require_public(file: Path, privacy: Privacy) -> None:
    """Refuse a repository's file that is private, or links to another of the user's files."""
    if file.is_relative_to(root := Path(privacy.root)):
        place = locate(root, str(file))
        if place.zone == "outside" or privacy.is_private(place.known_as(privacy)):
            raise SaysoError("it is private, or leads out of the workspace")


def _files(own_folder: Path, root: Path) -> Iterator[tuple[str, Path, bool]]:
    """Each name and its file, and whether that is a skill, which outranks a command beside it."""
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute()
    personal = own_folder, Path.home() / ".agents", claude
    for folder in (*personal, root / ".agents", root / ".claude"):
        for file in sorted(folder.glob("skills/*/*.[mM][dD]")):
            if file.stem.lower() == "skill":
                yield file.parent.name.lower(), file, True
        # `**` follows no link, and people link a collection in. A repository's could lead anywhere.
        patterns = ("*", "*/**/*") if folder in personal else ("**/*",)
        files = (file for each in patterns for file in folder.glob(f"commands/{each}.[mM][dD]"))
        for file in sorted(files):
            parts = file.relative_to(folder / "commands").with_suffix("").parts
            yield ":".join(parts).lower(), file, False


class _Arguments:
    """What was typed after a recipe's name. `unplaced` numbers the words that no text has taken."""

    def __init__(self, typed: str, names: list[str]) -> None:
        self._typed, self._names = typed, names
        try:
            self._words = shlex.split(typed)
        except ValueError:  # An apostrophe, as in "don't".
            self._words = typed.split()
        self.unplaced = set(range(len(self._words)))

    def fill(self, text: str) -> str:
        return _PLACE.sub(self._value, text)

    def _value(self, place: re.Match[str]) -> str:
        name, number = place["name"], place["index"] or place["digit"]
        if name and name not in self._names:
            return place[0]
        if place["escape"]:
            return place[0][1:]
        if not (name or number):
            self.unplaced.clear()
            return self._typed
        self.unplaced.discard(at := self._names.index(name) if name else int(number))
        if at < len(self._words):
            return self._words[at]
        return "" if name else place[0]


def _start_of(file: Path, limit: int) -> str:
    with open_text(file) as opened:
        return opened.read(limit)
