"""A session's events as ACP's updates. Replay and news take the same path."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from secrets import token_hex
from typing import Final, TypeAlias

from ... import events as ev
from ...core.plan import plan_in
from ...core.text import one_line, printable, remainder
from ...core.words.narration import narrate
from ...core.words.notices import Notices
from ...wire.content import (
    AgentChunk,
    DiffContent,
    Location,
    PlanEntry,
    PlanUpdate,
    TextContent,
    ThoughtChunk,
    ToolCallStart,
    ToolCallUpdate,
    ToolContent,
    Update,
    UserChunk,
)
from .markdown import Defuser, defused, notice, output, span
from .questions import card

_LINE: Final = re.compile(r"(.*)\n(\\ .*\n)?")
_HUNK: Final = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_CUT: Final = re.compile(r"^\[\.\.\. .* cut \.\.\.\]$", re.MULTILINE)
_NO_FILE: Final = "/dev/null"

_Voice: TypeAlias = type[AgentChunk | ThoughtChunk]


def diff_content(diff: str, root: Path) -> tuple[ToolContent, ...]:
    if _CUT.search(diff):  # Past the cut, there is no telling which file a line belongs to.
        return (output(diff, "diff"),)
    return tuple(_parts(diff, root))


def _parts(diff: str, root: Path) -> Iterator[ToolContent]:
    lines = (found[1] if found[2] else f"{found[1]}\n" for found in _LINE.finditer(diff))
    before = after = ""
    for line in lines:
        if line.startswith("--- "):
            before = line[4:-1]
        elif line.startswith("+++ "):
            after = line[4:-1]
        elif hunk := _HUNK.match(line):
            old, new = _sides(lines, int(hunk[1] or 1), int(hunk[2] or 1))
            name = (before if after == _NO_FILE else after).partition("/")[2]
            yield DiffContent(str(root / name), new, None if before == _NO_FILE else old)
        else:
            yield output(line)  # A remark on a binary file, a mode or a symlink.


def _sides(lines: Iterator[str], old_size: int, new_size: int) -> tuple[str, str]:
    """A hunk's old and new text, read by count, since a changed line can look like a header."""
    old: list[str] = []
    new: list[str] = []
    for line in lines:
        if not line.startswith("+"):
            old.append(line[1:])
        if not line.startswith("-"):
            new.append(line[1:])
        if len(old) >= old_size and len(new) >= new_size:
            break
    return printable("".join(old)), printable("".join(new))


class AcpTranscript:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._streamed = defaultdict[_Voice, str](str)
        self._defusers = defaultdict[_Voice, Defuser](Defuser)
        self._notices = Notices()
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
        """Close off the model's text before an interruption, where a client may start a message."""
        for voice, defuser in self._defusers.items():
            if voice is not but and (rest := defuser.pause()):
                yield voice(TextContent(rest))

    def _say(self, voice: _Voice, text: str) -> Iterator[Update]:
        yield from self.pause(but=voice)
        yield voice(TextContent(self._defusers[voice].feed(printable(text))))

    def _finish_message(self) -> Iterator[Update]:
        self._streamed.clear()
        for voice, defuser in self._defusers.items():
            if rest := defuser.finish():
                yield voice(TextContent(rest))

    def _report(self, event: ev.Event | ev.Unknown | ev.ToolOutput) -> Iterator[Update]:
        """The updates for an event that is not the model's own words."""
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
                yield UserChunk(TextContent(defused(prompt)))
            case ev.ToolStarted() if plan := plan_in(event):
                steps = ((defused(one_line(s.step, 200)), s.status) for s in plan.steps)
                yield PlanUpdate(tuple(PlanEntry(text, "medium", state) for text, state in steps))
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
            case _:
                texts = (narrate(due) for due in self._notices.due(event))
                yield from (notice(text) for text in texts if text)

    def _start_tool(self, tool: ev.ToolStarted) -> ToolCallStart:
        self._calls[tool.call] = ()
        is_path = tool.kind in ("read", "edit") and tool.subject
        return ToolCallStart(
            tool.call,
            span(narrate(tool)),
            tool.kind,
            "in_progress",
            locations=(self._locate(tool.subject),) if is_path else None,
        )

    def _change_files(self, changed: ev.FilesChanged) -> ToolCallStart | ToolCallUpdate:
        content = diff_content(changed.diff, self._root)
        locations = tuple(self._locate(each.path) for each in changed.changes if not each.is_folder)
        if changed.call is not None and changed.call in self._calls:
            self._calls[changed.call] += content
            return ToolCallUpdate(
                changed.call, content=self._calls[changed.call], locations=locations
            )
        title = span(one_line(narrate(changed)))
        return ToolCallStart(token_hex(6), title, "edit", "completed", content, locations)

    def _locate(self, path: str) -> Location:
        return Location(printable(str(self._root / path)))
