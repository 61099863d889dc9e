"""Skills and the user's own slash commands: texts that are read whole only when they are used."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from textwrap import shorten
from typing import Final, Self

import msgspec
from msgspec import Struct

from ..config import Config
from ..core.consent.tool_policy import ToolCall
from ..core.handoff.brief import ToolSpec
from ..core.limits import forbidden
from ..engines.mcp import ToolServers
from ..events import SaysoError, ToolStatus
from ..patterns import regex
from ..textfile import open_text
from ..workspace.paths import locate
from .workspace import Workspace

_TOOL: Final = "skill"
_NAME: Final = r"[a-z0-9][a-z0-9_:-]{0,127}"
_HEADER: Final = regex(r"\A---\n(.*?)\n---(?:\n|\Z)", re.DOTALL)
# Not a YAML parser: that reads 273 public files no differently, adds 30 ms to each start, and
# refuses a header with `description: Use when: ...` or `argument-hint: [a] [b]`.
_DESCRIPTION: Final = regex(r"^description: *[>|]?-?(.*(?:\n +.*)*)", re.MULTILINE | re.IGNORECASE)
_ONLY_BY_HAND: Final = regex(
    r"""^disable-model-invocation: *["']?(true|yes)\b""", re.MULTILINE | re.IGNORECASE
)
_ARGUMENT: Final = regex(r"\$ARGUMENTS(?:\[(\d{1,3})\])?|\$(\d)\b(?![.,]\d)")
_HEAD_CHARS: Final = 4_000
_MAX_CHARS: Final = 50_000
_LISTING_CHARS: Final = 1_000


class _Recipe(Struct, frozen=True):
    file: Path
    description: str
    is_skill: bool
    is_for_model: bool
    """Whether a model may load it by itself."""

    @classmethod
    def read(cls, file: Path, *, is_skill: bool) -> Self:
        head = _start_of(file, _HEAD_CHARS)
        header = found[1] if (found := _HEADER.match(head)) else ""
        named = _DESCRIPTION.search(header)
        text = named[1] if named else _HEADER.sub("", head).strip().partition("\n")[0]
        # By whole words: half of a secret would not be found.
        description = shorten(text, 200).strip("\"'")
        return cls(file, description, is_skill, is_skill and not _ONLY_BY_HAND.search(header))

    def text(self) -> str:
        body = _HEADER.sub("", _start_of(self.file, _MAX_CHARS)).strip()
        if not self.is_skill:
            return body
        body = body.replace("${CLAUDE_SKILL_DIR}", folder := str(self.file.parent.resolve()))
        return f"{body}\n\n[This skill's files are in {folder}.]"


class Recipes:
    """The skills and commands found. It offers skills as one more tool beside the MCP servers'."""

    def __init__(self, own_folder: Path, workspace: Workspace, servers: ToolServers) -> None:
        self._own_folder, self._workspace, self.servers = own_folder, workspace, servers
        self._found: dict[str, _Recipe] = {}

    @property
    def descriptions(self) -> dict[str, str]:
        return {name: recipe.description for name, recipe in self._found.items()}

    def adopt(self, config: Config) -> None:
        """Set up the servers, and look for recipes. The user's own outrank a repository's."""
        is_closed = config.policy.local_only or bool(forbidden(config.policy, measured=False))
        environ = self._workspace.shell.environ
        self.servers.configure(config.settings.mcp, environ, local_only=is_closed)
        found: dict[str, _Recipe] = {}
        for name, file, is_skill in self._files():
            with suppress(OSError, ValueError, SaysoError):
                if re.fullmatch(_NAME, name) and name not in found and self._is_public(file):
                    found[name] = _Recipe.read(file, is_skill=is_skill)
        self._found = found
        skills = (each.file.parent for each in found.values() if each.is_skill)
        self._workspace.skills = [
            at for at in skills if not at.is_relative_to(self._workspace.root)
        ]

    def expand(self, text: str) -> str:
        """The prompt, with a leading `/name` of a skill or command replaced by its text."""
        typed = re.fullmatch(rf"/({_NAME})(?:\s+(.*))?", text, re.IGNORECASE | re.DOTALL)
        if not (typed and typed[1].lower() in self._found):
            return text
        return _filled_in(self._text(typed[1].lower()), (typed[2] or "").strip())

    async def tools(self) -> tuple[ToolSpec, ...]:
        return *await self.servers.tools(), *self._skill_tool()

    def _skill_tool(self) -> tuple[ToolSpec, ...]:
        skills = {name: each.description for name, each in self._found.items() if each.is_for_model}
        if not skills:
            return ()
        room = _LISTING_CHARS // len(skills)
        lines = (f"{n}: {shorten(text, room)}" if room > 20 else n for n, text in skills.items())
        about = "\n".join(["Load a skill's instructions, when one fits the task:", *lines])
        shape = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
        return (ToolSpec(_TOOL, about, shape),)

    def describe(self, name: str, arguments: str) -> ToolCall:
        if name != _TOOL:
            return self.servers.describe(name, arguments)
        return ToolCall(
            "other", name, arguments, arguments, runner="sayso", is_tracked=True, is_harmless=True
        )

    async def call(self, name: str, arguments: str) -> tuple[ToolStatus, str]:
        if name != _TOOL:
            return await self.servers.call(name, arguments)
        skills = [each for each, recipe in self._found.items() if recipe.is_for_model]
        match msgspec.json.decode(arguments):
            case {"name": str(skill), **rest} if skill.lower() in skills and not rest:
                try:
                    return "ok", self._text(skill.lower())
                except SaysoError as error:
                    return "failed", f"Error: {error}"
            case _:
                return "failed", f"Error: it takes only `name`, one of {', '.join(skills)}."

    def _text(self, name: str) -> str:
        recipe = self._found[name]
        try:
            if self._is_public(recipe.file):
                return recipe.text()
        except (OSError, ValueError) as error:
            raise SaysoError(f"Cannot read {recipe.file}: {error}") from error
        raise SaysoError(f"{recipe.file} is now private, or leads out of the workspace.")

    def _files(self) -> Iterator[tuple[str, Path, bool]]:
        shared = (
            top / name
            for top in (Path.home(), self._workspace.root)
            for name in (".agents", ".claude")
        )
        for folder in (self._own_folder, *shared):
            for file in sorted(folder.glob("commands/**/*.[mM][dD]")):
                parts = file.relative_to(folder / "commands").with_suffix("").parts
                yield ":".join(parts).lower(), file, False
            for file in sorted(folder.glob("skills/*/*.[mM][dD]")):
                if file.stem.lower() == "skill":
                    yield file.parent.name.lower(), file, True

    def _is_public(self, file: Path) -> bool:
        """Whether the file may be read. A repository's could link to any of the user's files."""
        root, privacy = self._workspace.root, self._workspace.privacy
        if not file.is_relative_to(root):
            return True
        place = locate(root, str(file))
        return place.zone != "outside" and not privacy.is_private(place.known_as(privacy))


def _filled_in(body: str, arguments: str) -> str:
    """A recipe's text with its arguments, which go at the end if it has no place for them."""
    try:
        words = shlex.split(arguments)
    except ValueError:  # An apostrophe, as in "don't".
        words = arguments.split()

    def value(place: re.Match[str]) -> str:
        if (number := place[1] or place[2]) is None:
            return arguments
        return words[int(number)] if int(number) < len(words) else place[0]

    filled = _ARGUMENT.sub(value, body)
    return filled if filled != body else f"{body}\n\n{arguments}".strip()


def _start_of(file: Path, limit: int) -> str:
    with open_text(file) as opened:
        return opened.read(limit)
