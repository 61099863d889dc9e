"""A session's skills and command files, as the person and a model use them."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from textwrap import shorten
from typing import Final

import msgspec

from ..config import Config
from ..core.consent.egress import NetworkGrant
from ..core.consent.tool_policy import ToolCall
from ..core.handoff.brief import ToolSpec
from ..engines.mcp import ToolServers
from ..events import SaysoError, ToolStatus, Warned
from ..workspace.files.recipes import NAME, FilledRecipe, Recipe, find_recipes, require_public
from .workspace import Workspace

_TOOL: Final = "skill"
_LISTING_CHARS: Final = 1_000
_RUN_THEM: Final = "[Each !`command` above stands for its output. Run it with the shell tool.]"


class Recipes:
    """The skills and commands found. It offers skills as one more tool beside the MCP servers'."""

    def __init__(
        self,
        own_folder: Path,
        workspace: Workspace,
        servers: ToolServers,
        warn: Callable[[Warned], Awaitable[None]],
    ) -> None:
        self._own_folder, self._workspace, self.servers = own_folder, workspace, servers
        self._found: dict[str, Recipe] = {}
        self._warn, self._warned = warn, {""}

    @property
    def descriptions(self) -> dict[str, str]:
        return {name: each.description for name, each in self._found.items() if each.is_for_person}

    def adopt(self, config: Config) -> None:
        """Set up the servers, and look for recipes."""
        workspace = self._workspace
        self.servers.configure(config.settings.mcp, workspace.shell.environ, config.policy)
        self._found, _ = find_recipes(self._own_folder, workspace.privacy)
        skills = (each.file.parent for each in self._found.values() if each.is_skill)
        workspace.lend_skills(at for at in skills if not at.is_relative_to(workspace.root))

    def expand(self, text: str) -> FilledRecipe:
        """The prompt, with a leading `/name` of a skill or command replaced by its text."""
        typed = re.fullmatch(rf"/({NAME})(?:\s+(.*))?", text, re.IGNORECASE | re.DOTALL)
        if not (typed and typed[1].lower() in self.descriptions):
            return FilledRecipe(text)
        return self._filled_in(typed[1].lower(), (typed[2] or "").strip())

    async def name_unsupported(self, used: FilledRecipe) -> None:
        if used.notice not in self._warned:
            self._warned.add(used.notice)
            await self._warn(Warned(used.notice))

    async def tools(self) -> tuple[ToolSpec, ...]:
        return *await self.servers.tools(), *self._skill_tool()

    def _skill_tool(self) -> tuple[ToolSpec, ...]:
        skills = {name: each.description for name, each in self._for_model().items()}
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

    async def call(
        self, name: str, arguments: str, grant: NetworkGrant | None
    ) -> tuple[ToolStatus, str]:
        if name != _TOOL:
            return await self.servers.call(name, arguments, grant)
        skills = [*self._for_model()]
        match msgspec.json.decode(arguments):
            case {"name": str(skill), **rest} if skill.lower() in skills and not rest:
                try:
                    loaded = self._filled_in(skill.lower())
                except SaysoError as error:
                    return "failed", f"Error: {error}"
                await self.name_unsupported(loaded)
                return "ok", f"{loaded.text}\n{_RUN_THEM}" if loaded.inline else loaded.text
            case _:
                return "failed", f"Error: it takes only `name`, one of {', '.join(skills)}."

    def _for_model(self) -> dict[str, Recipe]:
        """The skills that a model may load. A narrowed view has none."""
        found = {} if self._workspace.view.only else self._found
        return {name: each for name, each in found.items() if each.is_for_model}

    def _filled_in(self, name: str, arguments: str = "") -> FilledRecipe:
        recipe = self._found[name]
        try:
            require_public(recipe.file, self._workspace.privacy)
            return recipe.filled_in(arguments)
        except (OSError, ValueError, SaysoError) as error:
            raise SaysoError(f"Cannot use /{name}: {str(error).rstrip('.')}.") from error
