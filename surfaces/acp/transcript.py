"""A session's events as ACP's updates. Replay and news take the same path."""

import re
from collections.abc import Iterator
from pathlib import Path
from secrets import token_hex
from typing import Final

from ... import events as ev
from ...core.narration import is_notice, narrate
from ...core.text import one_line, printable, remainder
from ...core.wording import HUMAN_MS, USE_EDITOR_FLAG, auto_approval
from ...wire.content import (
    AgentChunk,
    Diff,
    Location,
    Text,
    ThoughtChunk,
    ToolCall,
    ToolCallUpdate,
    ToolContent,
    Update,
    UserChunk,
)
from .markdown import Defuser, notice, output, span
from .questions import card

_LINE: Final = re.compile(r"(.*)\n(\\ .*\n)?")
_HUNK: Final = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_CUT: Final = re.compile(r"^\[\.\.\. .* cut \.\.\.\]$", re.MULTILINE)
_NO_FILE: Final = "/dev/null"


class Transcript:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._said = self._thought = ""
        self._egresses: set[str] = set()
        self._gap = ""
        """What parts the next message from the last, which a client would run together."""
        self._defuser, self._thought_defuser = Defuser(), Defuser()
        self._calls: dict[str, tuple[ToolContent, ...]] = {}
        """The open calls that the client knows of, each with the content that it has so far."""

    def show(self, event: ev.Event | ev.Unknown | ev.Delta | ev.ToolOutput) -> Iterator[Update]:
        match event:
            case ev.Delta(text=text, reasoning=True):
                self._thought += text
                yield ThoughtChunk(Text(self._thought_defuser.feed(printable(text))))
            case ev.Delta(text=text):
                self._said += text
                yield self._say(text)
            case ev.Replied():
                yield from self._finish_message(event)
            case ev.ToolOutput(call, text):
                if call in self._calls:
                    yield ToolCallUpdate(call, content=(output(text),))
            case ev.CommandStarted(call, _, command):
                yield self._start_tool(ev.ToolStarted("you", call, "execute", "!", command))
            case ev.CommandFinished(call, code, text):
                yield from self.show(ev.ToolFinished(call, "ok" if code == 0 else "failed", text))
            case ev.TurnStarted(prompt) | ev.Steered(text=prompt) if prompt:
                yield UserChunk(Text(printable(prompt)))
            case ev.AttemptStarted():
                self._said = self._thought = self._gap = ""
            case ev.ToolStarted():
                yield self._start_tool(event)
            case ev.FilesChanged():
                yield self._change_files(event)
            case ev.ToolFinished(call, status, text) if call in self._calls:
                content = (*self._calls.pop(call), *([output(text)] if text else []))
                yield ToolCallUpdate(
                    call, status="completed" if status == "ok" else "failed", content=content
                )
            case ev.PermissionRequest() if event.request not in self._calls:
                self._calls[event.request] = ()
                self._egresses.update([event.request] * (event.kind == "egress"))
                yield card(event)
            case ev.PermissionApproved() | ev.PermissionDenied():
                if self._calls.pop(event.request, None) is not None:
                    approved = isinstance(event, ev.PermissionApproved)
                    yield ToolCallUpdate(
                        event.request, status="completed" if approved else "failed"
                    )
                yield notice(narrate(event))
                if event.request in self._egresses and _is_automatic(event):
                    fix = f"{USE_EDITOR_FLAG} {auto_approval(event.client)}"
                    yield notice(f"That Yes came too fast for a person, and still counted. {fix}")
            case _ if is_notice(event) and (text := narrate(event)):
                yield notice(text)
            case _:
                pass

    def _say(self, text: str) -> AgentChunk:
        gap, self._gap = self._gap, ""
        return AgentChunk(Text(gap + self._defuser.feed(printable(text))))

    def _finish_message(self, reply: ev.Replied) -> Iterator[Update]:
        if rest := remainder(self._thought, reply.reasoning):
            yield ThoughtChunk(Text(self._thought_defuser.feed(printable(rest))))
        if held := self._thought_defuser.finish():
            yield ThoughtChunk(Text(held))
        if rest := remainder(self._said, reply.text):
            yield self._say(rest)
        if held := self._defuser.finish():
            yield AgentChunk(Text(held))
        self._said = self._thought = ""
        if reply.text:
            self._gap = "\n\n"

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


def _is_automatic(decision: ev.PermissionApproved | ev.PermissionDenied) -> bool:
    is_editors = isinstance(decision, ev.PermissionApproved) and decision.surface == "acp"
    return is_editors and decision.waited_ms < HUMAN_MS


def diff_content(diff: str, root: Path) -> tuple[ToolContent, ...]:
    """The log's unified diff as ACP's: the old and the new text of each hunk, with its context."""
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
            yield Diff(str(root / name), new, None if before == _NO_FILE else old)
        else:
            yield output(line)  # A remark on a binary file, a mode or a symlink.


def _sides(lines: Iterator[str], old_size: int, new_size: int) -> tuple[str, str]:
    """Read by the header's counts, since a changed line can itself look like a header."""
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
