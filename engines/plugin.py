"""Engines from other packages. This module's exports are all that such a package needs.

A plug-in is one async function. None of its code is even imported until the gate has cleared an
attempt, so it has no chance to probe a server or to see a prompt too early.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Annotated, Any, Final, TypeAlias

import msgspec

from ..agent.host import CallHost
from ..config.agents import PluginAgent
from ..core.consent.egress import Grant
from ..core.consent.tool_policy import ToolCall
from ..core.routing.endings import Declined, Done, Ending, Failed
from ..events import AgentInspected, Delta, Replied, SaysoError, UsageReported
from .base import Host, SimpleEngine

__all__ = ["Declined", "Done", "Ending", "Failed", "Job"]

_GROUP: Final = "sayso.engines"
_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
_Price: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


def _as(kind: Any, value: object) -> Any:
    """Check a plug-in's value, since one of the wrong type would make the log unreadable."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value), type=kind)
    except (msgspec.MsgspecError, TypeError, UnicodeError) as error:
        raise SaysoError(f"The plug-in gave {value!r:.100}, which is wrong: {error}.") from error


class Job:
    """One attempt, as a plug-in sees it."""

    def __init__(self, grant: Grant, host: CallHost, options: Mapping[str, Any]) -> None:
        self.text: str = grant.handoff.text
        """The handoff, exactly as it was previewed."""
        self.workspace: Path = host.root
        self.options = options
        self._agent, self._host = grant.agent, host

    def stream(self, text: str) -> None:
        """Show a piece of a message that `reply` will give whole."""
        self._host.show(Delta(self._agent, _as(str, text)))

    async def reply(self, text: str) -> None:
        await self._host.record(Replied(self._agent, _as(str, text)))

    async def permit(self, action: str) -> bool:
        """Ask the person, on every surface."""
        made = ToolCall("other", "permit", "{}", _as(str, action), is_tracked=True)
        call = await self._host.begin(made)
        denial = await call.permit()
        await call.finish("denied" if denial else "ok")
        return not denial

    async def sending(self, size: int, files: Sequence[str] = ()) -> None:
        """Call this before sending more than `text`. It raises if the grant has ended."""
        await self._host.declare_egress(_as(_Count, size), _as(list[str], files))

    async def used(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost_usd: float | None = None,
    ) -> None:
        given = input_tokens, output_tokens, cost_usd
        figures = _as(tuple[_Count | None, _Count | None, _Price | None], given)
        await self._host.record(UsageReported(self._agent, *figures))


class PluginEngine(SimpleEngine):
    def __init__(self, name: str, agent: PluginAgent) -> None:
        self._name, self._agent = name, agent
        self._missing = f"No installed package has an entry point {agent.engine!r} in {_GROUP}."

    async def inspect(self) -> AgentInspected:
        destination = f"the plug-in {self._agent.engine} ({self._name})"
        if self._entry_point():
            return AgentInspected(self._name, destination)
        return AgentInspected(self._name, destination, "not_installed", detail=self._missing)

    async def run(self, grant: Grant, host: Host) -> Ending:
        if not (entry := self._entry_point()):
            return Failed(self._missing, unreachable=True)
        async with host.record_edits():
            try:
                work: Callable[[Job], Awaitable[object]] = entry.load()
                ending = await work(Job(grant, host, self._agent.options))
            except SystemExit as error:
                return Failed(f"The plug-in tried to exit, with {error.code!r}.")
        if isinstance(ending, Ending):
            return _as(type(ending), ending)
        return Failed(f"The plug-in returned {ending!r}, and not Done, Declined or Failed.")

    def _entry_point(self) -> EntryPoint | None:
        found = entry_points(group=_GROUP)
        return next((entry for entry in found if entry.name.lower() == self._agent.engine), None)
