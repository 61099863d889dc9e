"""Skills and command files: finding them, reading their front matter, and filling them in."""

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
_PLACE: Final = regex(r"\$ARGUMENTS(?:\[(\d{1,3})\])?|\$(\d)\b(?![.,]\d)|\$([A-Za-z_]\w*)")
_INLINE: Final = regex(
    r"(?<![^\s(\[:*=\"'])!`([^`\n]+)`|^```![ \t]*\n(.*?)\n```$", re.MULTILINE | re.DOTALL
)
_HEAD_CHARS: Final = 8_000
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


class FilledRecipe(Struct, frozen=True):
    text: str
    inline: Mapping[str, str] = {}
    """The inline commands, each by how it is written in the text."""
    notice: str = ""


class Recipe(Struct, frozen=True):
    """A skill or a command. Only its front matter is read before it is used."""

    name: str
    file: Path
    is_skill: bool
    description: str
    fields: Mapping[str, str]

    @classmethod
    def read(cls, name: str, file: Path, *, is_skill: bool) -> Self:
        head = _start_of(file, _HEAD_CHARS)
        header = found[1] if (found := _HEADER.match(head)) else ""
        fields = {key.lower(): text.strip().strip("\"'") for key, text in _FIELD.findall(header)}
        text = fields.get("description") or _HEADER.sub("", head).strip().partition("\n")[0]
        # By whole words: half of a secret would not be found.
        description = shorten(f"{text} {fields.get('when_to_use', '')}", 200)
        return cls(name, file, is_skill, description, fields)

    @property
    def is_for_model(self) -> bool:
        return self.is_skill and not self._says("disable-model-invocation", "true", "yes")

    @property
    def is_for_person(self) -> bool:
        return not self._says("user-invocable", "false", "no")

    @property
    def unsupported(self) -> str:
        """The sentence that names the front matter which has no effect, if there is any."""
        keys = [f"`{key}` ({why})" for key, why in _UNSUPPORTED.items() if key in self.fields]
        return f"/{self.name} is used without {', '.join(keys)}." if keys else ""

    def filled_in(self, arguments: str = "") -> FilledRecipe:
        """The text with its arguments, which go at the end if it has no place for them."""
        if len(whole := _start_of(self.file, MAX_CHARS + 1)) > MAX_CHARS:
            raise SaysoError(f"{self.file} is longer than the limit of {MAX_CHARS:,} characters.")
        folder = str(self.file.parent.resolve())
        body = _HEADER.sub("", whole).strip().replace("${CLAUDE_SKILL_DIR}", folder)
        names = re.findall(r"\w+", self.fields.get("arguments", ""))

        def fill(text: str) -> str:
            return _with_arguments(text, arguments, names)

        # Commands are found first, so that an argument cannot become one.
        inline = {fill(at[0]): fill(at[1] or at[2]) for at in _INLINE.finditer(body)}
        parts = [text := fill(body), arguments if text == body else ""]
        parts += [f"[This skill's files are in {folder}.]"] if self.is_skill else []
        return FilledRecipe("\n\n".join(filter(None, parts)), inline, self.unsupported)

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
                found[name] = Recipe.read(name, file, is_skill=is_skill)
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
    shared = (top / name for top in (Path.home(), root) for name in (".agents", ".claude"))
    for folder in (own_folder, *shared):
        for file in sorted(folder.glob("commands/**/*.[mM][dD]")):
            parts = file.relative_to(folder / "commands").with_suffix("").parts
            yield ":".join(parts).lower(), file, False
        for file in sorted(folder.glob("skills/*/*.[mM][dD]")):
            if file.stem.lower() == "skill":
                yield file.parent.name.lower(), file, True


def _with_arguments(text: str, arguments: str, names: list[str]) -> str:
    try:
        words = shlex.split(arguments)
    except ValueError:  # An apostrophe, as in "don't".
        words = arguments.split()

    def value(place: re.Match[str]) -> str:
        if place[3]:
            return dict(zip(names, words, strict=False)).get(place[3], place[0])
        if (number := place[1] or place[2]) is None:
            return arguments
        return words[int(number)] if int(number) < len(words) else place[0]

    return _PLACE.sub(value, text)


def _start_of(file: Path, limit: int) -> str:
    with open_text(file) as opened:
        return opened.read(limit)
