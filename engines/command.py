"""Any program as an engine: the handoff on stdin, the reply on stdout, the ending as exit code."""

import codecs
from contextlib import suppress
from typing import Final, get_args

import anyio
import msgspec

from ..agent.host import Reporter
from ..config.agents import CommandAgent
from ..core.consent.egress import Grant
from ..core.routing.endings import Declined, Done, Ending, Failed
from ..events import Cause, Delta, Replied, Value
from ..workspace.process import Output, communicate
from .base import Host, ProgramRequirements
from .program import ProgramEngine, last_words

_DECLINED: Final = 2
_CAUSES: Final[dict[str, Cause]] = {cause: cause for cause in get_args(Cause)}
_MAX_HELD_CHARS: Final = 20_000


class _LastLine(Value, frozen=True):
    cause: str | None
    reason: str | None = None


class CommandEngine(ProgramEngine[CommandAgent]):
    def destination(self) -> str:
        return f"the program {self.title} ({self.name})"

    def requirements(self) -> ProgramRequirements:
        return self.with_common_requirements(ProgramRequirements())

    async def run(self, grant: Grant, host: Host) -> Ending:
        stream, stderr = _Stream(self.name, host), Output()
        text, code = grant.handoff.text.encode(), 0
        try:
            async with self.start(host) as process:
                code = await communicate(process, text, stream.add, stderr.add)
        finally:  # Also after a cancel or a timeout: the person has seen this much.
            reply, stated = stream.finish(declined=code == _DECLINED)
            if reply:
                with anyio.CancelScope(shield=True):
                    await host.record(Replied(self.name, reply))
        return self._ending(code, stated, last_words(stderr.text))

    def _ending(self, code: int, stated: _LastLine | None, stderr: str) -> Ending:
        if code == 0:
            return Done()
        if code == _DECLINED:
            stated = stated or _LastLine(None)
            cause = _CAUSES.get((stated.cause or "").lower(), "gave_up")
            return Declined(cause, stated.reason or stderr)
        failed = Failed(f"{self.title} exited with code {code}.\n{stderr}".strip())
        return self.crash(code, stderr) or failed


class _Stream:
    """Shows stdout as it comes, but holds back a line that may turn out to state a cause."""

    def __init__(self, agent: str, host: Reporter) -> None:
        self._agent, self._host = agent, host
        self._output = Output()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""
        self._mid_line = False

    def add(self, data: bytes) -> None:
        self._output.add(data)
        text = self._held + self._decoder.decode(data)
        start = text.rstrip().rfind("\n") + 1
        starts_line = start > 0 or not self._mid_line
        hold = starts_line and text.startswith("{", start) and len(text) - start < _MAX_HELD_CHARS
        self._held = text[start:] if hold else ""
        self._show(text.removesuffix(self._held))

    def finish(self, *, declined: bool) -> tuple[str, _LastLine | None]:
        """The reply, and apart from it the last line if that gives the cause of a decline."""
        text = self._output.text.rstrip()
        reply, _, last = text.rpartition("\n")
        if declined:
            with suppress(msgspec.DecodeError, RecursionError):
                return reply.rstrip(), msgspec.json.decode(last, type=_LastLine)
        self._show(self._held + self._decoder.decode(b"", final=True))
        return text, None

    def _show(self, text: str) -> None:
        if text:
            self._mid_line = not text.endswith("\n")
            self._host.show(Delta(self._agent, text))
