"""A session's events as ACP's updates. Replay and news take the same path."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from secrets import token_hex
from typing import TypeAlias

from ... import events as ev
from ...core.narration import is_notice, narrate
from ...core.text import one_line, printable, remainder
from ...wire.content import (
    AgentChunk,
    Location,
    Text,
    ThoughtChunk,
    ToolCall,
    ToolCallUpdate,
    ToolContent,
    Update,
    UserChunk,
)
from .diffs import diff_content
from .markdown import Defuser, defused, notice, output, span
from .questions import card

_Voice: TypeAlias = type[AgentChunk | ThoughtChunk]


class Transcript:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._streamed = defaultdict[_Voice, str](str)
        self._defusers = defaultdict[_Voice, Defuser](Defuser)
        self._calls: dict[str, tuple[ToolContent, ...]] = {}
        """The open calls that the client knows of, each with the content that it has so far."""

    def show(self, event: ev.Event | ev.Unknown | ev.Delta | ev.ToolOutput) -> Iterator[Update]:
        match event:
            case ev.Delta(_, text, reasoning):
                voice = ThoughtChunk if reasoning else AgentChunk
                self._streamed[voice] += text
                yield from self._say(voice, text)
            case ev.Replied():
                for voice, whole in ((ThoughtChunk, event.reasoning), (AgentChunk, event.text)):
                    if rest := remainder(self._streamed[voice], whole):
                        yield from self._say(voice, rest)
                yield from self._finish_message()
            case ev.AttemptStarted():
                yield from self._finish_message()
            case ev.TurnFinished():
                yield from self._finish_message()
                self._defusers.clear()
                yield from self._report(event)
            case _:
                for update in self._report(event):
                    if not isinstance(update, ToolCallUpdate):  # That goes to a card further up.
                        yield from self.pause()
                    yield update

    def pause(self, but: _Voice | None = None) -> Iterator[Update]:
        """This comes before all that interrupts the model: a client may start a message there."""
        for voice, defuser in self._defusers.items():
            if voice is not but and (rest := defuser.pause()):
                yield voice(Text(rest))

    def _say(self, voice: _Voice, text: str) -> Iterator[Update]:
        yield from self.pause(but=voice)
        yield voice(Text(self._defusers[voice].feed(printable(text))))

    def _finish_message(self) -> Iterator[Update]:
        self._streamed.clear()
        for voice, defuser in self._defusers.items():
            if rest := defuser.finish():
                yield voice(Text(rest))

    def _report(self, event: ev.Event | ev.Unknown | ev.ToolOutput) -> Iterator[Update]:
        """All that is not the model's own words."""
        match event:
            case ev.ToolOutput(call, text):
                if call in self._calls:
                    yield ToolCallUpdate(call, content=(output(text),))
            case ev.CommandStarted(call, _, command):
                yield self._start_tool(ev.ToolStarted("you", call, "execute", "!", command))
            case ev.CommandFinished(call, code, text):
                status = "ok" if code == 0 else "failed"
                yield from self._report(ev.ToolFinished(call, status, text))
            case ev.TurnStarted(prompt) | ev.Steered(text=prompt) if prompt:
                yield UserChunk(Text(defused(prompt)))
            case ev.ToolStarted():
                yield self._start_tool(event)
            case ev.FilesChanged() if event.diff:
                yield self._change_files(event)
            case ev.ToolFinished(call, status, text) if call in self._calls:
                content = (*self._calls.pop(call), *([output(text)] if text else []))
                yield ToolCallUpdate(
                    call, status="completed" if status == "ok" else "failed", content=content
                )
            case ev.PermissionRequest() if event.request not in self._calls:
                self._calls[event.request] = ()
                yield card(event)
            case ev.PermissionApproved() | ev.PermissionDenied():
                if self._calls.pop(event.request, None) is not None:
                    approved = isinstance(event, ev.PermissionApproved)
                    yield ToolCallUpdate(
                        event.request, status="completed" if approved else "failed"
                    )
                yield notice(narrate(event))
            case _ if is_notice(event) and (text := narrate(event)):
                yield notice(text)
            case _:
                pass

    def _start_tool(self, tool: ev.ToolStarted) -> ToolCall:
        self._calls[tool.call] = ()
        is_path = tool.kind in ("read", "edit") and tool.subject
        return ToolCall(
            tool.call,
            span(narrate(tool)),
            tool.kind,
            "in_progress",
            locations=(self._locate(tool.subject),) if is_path else None,
        )

    def _change_files(self, changed: ev.FilesChanged) -> ToolCall | ToolCallUpdate:
        content = diff_content(changed.diff, self._root)
        locations = tuple(self._locate(each.path) for each in changed.changes if not each.is_folder)
        if changed.call is not None and changed.call in self._calls:
            self._calls[changed.call] += content
            return ToolCallUpdate(
                changed.call, content=self._calls[changed.call], locations=locations
            )
        title = span(one_line(narrate(changed)))
        return ToolCall(token_hex(6), title, "edit", "completed", content, locations)

    def _locate(self, path: str) -> Location:
        return Location(printable(str(self._root / path)))
