"""Following a running aider, and answering its questions.

It asks before it adds a file to the chat or edits one that is not there, and takes the end of its
input for a yes. So its input stays open, and the only yes is for a file that the stage admits.
"""

import codecs
import re
from contextlib import suppress
from typing import Final

import anyio
from anyio.abc import Process

from ...events import Delta, Replied
from ..base import Host
from .launch import Scratch
from .records import Received, Sent, Traffic
from .stage import Stage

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
    def __init__(self, agent: str, host: Host, scratch: Scratch, stage: Stage, paid: int) -> None:
        """`paid` is how much of the first request is in the ledger already."""
        self._agent, self._host, self._stage, self._paid = agent, host, stage, paid
        self._traffic = Traffic(scratch.traffic)
        self._can_be_imitated = False
        self.tail = ""
        """The end of what it printed."""
        self.has_replied = False
        self.overflowed = False

    async def follow(self, process: Process) -> bool:
        """Returns whether it came to its own end, and was not given up on."""
        assert process.stdin and process.stdout  # noqa: PT018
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
                    await self._host.sending(size, self._stage.files)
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
        size = await self._stage.admit(subject)
        self._paid += size or 0
        return size is not None
