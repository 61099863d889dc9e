"""Following a running aider, and answering its questions.

It asks before it adds a file to the chat or edits one that is not there, and takes the end of its
input for a yes. So its input stays open, and the only yes is for a file that the policy allows.
"""

import codecs
import json
import os
import re
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Final, NamedTuple

import anyio
import msgspec
from anyio.to_thread import run_sync

from ...agent.host import CallHost
from ...core.consent.tool_policy import ToolCall
from ...events import Delta, Replied, SaysoError, UsageReported, Used
from ...privacy import Privacy
from ...textfile import regular
from ...workspace.files.operations import MAX_FILE_BYTES
from ...workspace.paths import Place
from ...workspace.process import Child

_CHOICES: Final = " (Y)es/(N)o"
_PROMPT: Final = re.compile(r"([^\n]*) \(Y\)es/\(N\)o[^\n]* \[(?:Yes|No)\]: ")
_ABOUT_A_FILE: Final = (
    "Add file to the chat?",
    "Create new file?",
    "Allow edits to file that has not been added to the chat?",
)
# Left alone, it doubles its pause until that is a minute long.
_LONG_PAUSE: Final = re.compile(r"\nRetrying in [1-9][\d.]* seconds\.\.\.\n\Z")
_TAIL_CHARS: Final = 20_000


class _HistoryEntry(NamedTuple):
    is_request: bool
    text: str


class HistoryLog:
    """aider's `--llm-history-file`, in which each line of a message starts with its role."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self.is_waiting = False
        """Whether a request is out, so that what aider prints is the model's reply."""

    def new_entries(self) -> list[_HistoryEntry]:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        entries: list[tuple[bool, list[str]]] = []
        # An entry can be caught half written, and its rest then has no heading.
        for line in data[: data.rfind(b"\n") + 1].splitlines(keepends=True):
            self._offset += len(line)
            is_heading = line.startswith((b"TO LLM ", b"LLM RESPONSE "))
            if is_heading:
                self.is_waiting = line.startswith(b"TO")
            if is_heading or not entries:
                entries.append((self.is_waiting, []))
            if not is_heading:
                entries[-1][1].append(line.decode(errors="replace").partition(" ")[2])
        return [_HistoryEntry(out, "".join(lines)) for out, lines in entries]


class _AnalyticsProperties(msgspec.Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0


class _AnalyticsEvent(msgspec.Struct):
    event: str
    properties: _AnalyticsProperties


class AnalyticsLog:
    """aider's `--analytics-log`, which tells its usage and stays on this machine."""

    def __init__(self, path: Path) -> None:
        whole_lines = path.read_bytes().rpartition(b"\n")[0]
        self._events = msgspec.json.Decoder(_AnalyticsEvent).decode_lines(whole_lines)
        self._used = [each.properties for each in self._events if each.event == "message_send"]

    @property
    def was_answered(self) -> bool:
        """Whether aider's last request got a whole reply."""
        sends = [each.event for each in self._events if each.event.startswith("message_send")]
        return sends[-1:] == ["message_send"]

    def covers(self, history: HistoryLog) -> bool:
        """Whether the usage counts every reply in a history log that has not been read yet."""
        replies = sum(not e.is_request and bool(e.text.strip()) for e in history.new_entries())
        return not history.is_waiting and replies <= len(self._used)

    def usage(self, agent: str) -> UsageReported | None:
        if not (used := self._used):
            return None
        return UsageReported(
            agent,
            sum(each.prompt_tokens for each in used),
            sum(each.completion_tokens for each in used),
            # It gives zero for a model whose price it does not know.
            sum(each.cost for each in used) or None,
        )


class AiderDialogue:
    def __init__(
        self, agent: str, host: CallHost, privacy: Privacy, history: Path, declared: int
    ) -> None:
        """`declared` is how many bytes of the first request are in the ledger already."""
        self._agent, self._host, self._privacy, self._declared = agent, host, privacy, declared
        self._files: set[str] = set()
        self._history = HistoryLog(history)
        self._can_be_imitated = False
        self.tail = ""
        """The end of what aider has printed."""
        self.has_replied = False
        self.overflowed = False

    async def follow(self, process: Child) -> bool:
        """Answer aider until it ends. Returns False if sayso gave up on its long pauses."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for chunk in process.stdout:
            text = decoder.decode(chunk)
            self.tail = (self.tail + text)[-_TAIL_CHARS:]
            await self._catch_up()
            if self._history.is_waiting:
                self._host.show(Delta(self._agent, text))
            elif _LONG_PAUSE.search(self.tail):
                return False
            elif asked := _PROMPT.fullmatch(self.tail.rpartition("\n")[2]):
                answer = b"y\n" if await self._allows(asked[1]) else b"n\n"
                self.tail += "\n"
                with suppress(anyio.BrokenResourceError, ConnectionError):
                    await process.stdin.send(answer)
        await self._catch_up()
        return True

    async def _catch_up(self) -> None:
        for entry in self._history.new_entries():
            self._can_be_imitated |= _CHOICES in entry.text
            if entry.is_request:
                size, self._declared = max(len(entry.text.encode()) - self._declared, 0), 0
                await self._host.declare_egress(size, sorted(self._files))
            elif text := entry.text.strip():
                self.has_replied = True
                await self._host.record(Replied(self._agent, text))

    async def _allows(self, question: str) -> bool:
        *_, gap, subject, _ = ["", "", *self.tail.split("\n")]
        self.overflowed |= question == "Try to proceed anyway?" or "/token-limits" in subject
        # A yes to a model's imitation of a question would be kept for the next real one.
        if question not in _ABOUT_A_FILE or gap or self._can_be_imitated:
            return False
        return await self._admit(subject)

    async def _admit(self, name: str) -> bool:
        """Whether aider may have a file, which need not exist yet."""
        arguments = json.dumps({"path": name})
        made = ToolCall("read", "add", arguments, name, runner="copy", paths=(name,))
        call = await self._host.begin(made)
        try:
            if denial := await call.permit():
                raise SaysoError(denial.reason)
            text = await run_sync(self._text_of, name, call.place)
        except (OSError, ValueError, SaysoError) as error:
            await call.finish("denied", str(error))
            return False
        if names := () if text is None else call.files:
            await self._host.declare_egress(size := len((text or "").encode()), names)
            self._declared += size
            self._files.update(names)
        await call.finish("ok", "Added to the chat.", names)
        return True

    def _text_of(self, name: str, place: Place) -> str | None:
        # Only a name within the workspace leads to the copy.
        if name.startswith((os.sep, "~")) or os.pardir in PurePath(name).parts:
            raise ValueError("It is not a plain name within the workspace.")
        if not place.path.exists():
            return None
        if self._privacy.is_private(place.name):
            raise ValueError("It is private, and so is not in the copy.")
        if regular(place.path).st_size > MAX_FILE_BYTES:
            raise ValueError("It is too large.")
        text = place.path.read_bytes().decode()
        used = Used(self._agent, "", "add", place.name, "{}", text, (place.name,))
        if self._host.redact(used).output != text:
            raise ValueError("It holds a secret.")
        return text
