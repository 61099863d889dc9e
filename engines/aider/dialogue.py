"""Following a running aider, and answering its questions.

It asks before it adds a file to the chat or edits one that is not there, and takes the end of its
input for a yes. So its input stays open, and the only yes is for a file that the policy allows.
"""

import codecs
import json
import os
import re
from contextlib import suppress
from pathlib import PurePath
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ...core.tool_policy import ToolCall
from ...events import Delta, Replied, SaysoError, Used
from ...textfile import regular
from ...workspace.child import Child
from ...workspace.files import MAX_FILE_BYTES
from ...workspace.paths import Place
from ..base import Host
from .launch import Scratch
from .records import Received, Sent, Traffic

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


class Dialogue:
    def __init__(self, agent: str, host: Host, scratch: Scratch, paid: int) -> None:
        """`paid` is how much of the first request is in the ledger already."""
        self._agent, self._host, self._paid = agent, host, paid
        self._files: set[str] = set()
        self._traffic = Traffic(scratch.traffic)
        self._can_be_imitated = False
        self.tail = ""
        """The end of what it printed."""
        self.has_replied = False
        self.overflowed = False

    async def follow(self, process: Child) -> bool:
        """Returns whether it came to its own end, and was not given up on."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        async for chunk in process.stdout:
            text = decoder.decode(chunk)
            self.tail = (self.tail + text)[-_TAIL_CHARS:]
            await self._catch_up()
            if self._traffic.is_waiting:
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
        for entry in self._traffic.news():
            self._can_be_imitated |= _CHOICES in entry.text
            match entry:
                case Sent(text):
                    size, self._paid = max(len(text.encode()) - self._paid, 0), 0
                    await self._host.sending(size, sorted(self._files))
                case Received(text) if text.strip():
                    self.has_replied = True
                    await self._host.record(Replied(self._agent, text.strip()))
                case Received():
                    pass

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
            await self._host.sending(size := len((text or "").encode()), names)
            self._paid += size
            self._files.update(names)
        await call.finish("ok", "Added to the chat.", names)
        return True

    def _text_of(self, name: str, place: Place) -> str | None:
        # Only a name within the workspace leads to the copy.
        if name.startswith((os.sep, "~")) or os.pardir in PurePath(name).parts:
            raise ValueError("It is not a plain name within the workspace.")
        if not place.path.exists():
            return None
        if self._host.shell.privacy.is_private(place.name):
            raise ValueError("It is private, and so is not in the copy.")
        if regular(place.path).st_size > MAX_FILE_BYTES:
            raise ValueError("It is too large.")
        text = place.path.read_bytes().decode()
        used = Used(self._agent, "", "add", place.name, "{}", text, (place.name,))
        if self._host.outgoing(used).output != text:
            raise ValueError("It holds a secret.")
        return text
