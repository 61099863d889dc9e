"""Any program as an engine: the handoff on stdin, the reply on stdout, the ending as exit code."""

import codecs
import signal
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Final, get_args

import msgspec

from ..config.settings import CommandAgent
from ..core.consent import Grant
from ..core.endings import Declined, Done, Ending, Failed
from ..core.handoff import Brief, Handoff, as_text
from ..events import AgentInspected, Cause, Delta, Replied, Value
from ..workspace.process import Output, communicate, spawn
from ..workspace.shell import NO_BYTECODE
from .base import Host, Wants
from .program import environment, find_program, not_installed

_DECLINED: Final = 2
_CAUSES: Final[dict[str, Cause]] = {cause: cause for cause in get_args(Cause)}
_STDERR_CHARS: Final = 2_000
_MAX_HELD_CHARS: Final = 20_000


class _LastLine(Value, frozen=True):
    cause: str | None
    reason: str | None = None


class CommandEngine:
    reads_workspace = True
    wants = Wants()

    def __init__(self, name: str, agent: CommandAgent, root: Path | None = None) -> None:
        """`root` is where `inspect` looks for a program such as `./fixer`, if not here."""
        self._name, self._agent, self._root = name, agent, root
        self._program = PurePath(agent.argv[0]).name

    async def inspect(self) -> AgentInspected:
        destination = f"the program {self._program} ({self._name})"
        if find_program(self._agent, self._root) is None:
            return not_installed(self._name, self._agent, destination)
        return AgentInspected(self._name, destination)

    def compose(self, brief: Brief) -> Handoff:
        return as_text(brief)

    async def run(self, grant: Grant, host: Host) -> Ending:
        program = find_program(self._agent, host.root)
        if program is None:
            return Failed(not_installed(self._name, self._agent, "").detail, unreachable=True)
        argv = [program, *self._agent.argv[1:]]
        env = environment(self._agent, host.environ) | NO_BYTECODE
        handoff = grant.handoff.text.encode()
        stream, stderr = _Stream(self._name, host), Output()
        async with host.editing(None):
            try:
                async with spawn(argv, cwd=host.root, env=env) as process:
                    code = await communicate(process, handoff, stream.add, stderr.add)
            except (OSError, ValueError) as error:
                return Failed(
                    f"{self._program} could not be started: {error}. "
                    f"Check `command` and `env` under [agents.{self._name}]."
                )
            reply, stated = stream.finish(declined=code == _DECLINED)
        if reply:
            await host.record(Replied(self._name, reply))
        return self._ending(code, stated, stderr.text.strip()[-_STDERR_CHARS:])

    def _ending(self, code: int, stated: _LastLine | None, stderr: str) -> Ending:
        if code == 0:
            return Done()
        if code == _DECLINED:
            stated = stated or _LastLine(None)
            cause = _CAUSES.get((stated.cause or "").lower(), "gave_up")
            return Declined(cause, stated.reason or stderr)
        if code < 0:
            how = f"{self._program} died of signal {-code} ({signal.strsignal(-code)})."
            return Declined("crashed", f"{how}\n{stderr}".strip())
        return Failed(f"{self._program} exited with code {code}.\n{stderr}".strip())


class _Stream:
    """Shows stdout as it comes, but holds back a line that may turn out to state a cause."""

    def __init__(self, agent: str, host: Host) -> None:
        self._agent, self._host = agent, host
        self._output = Output()
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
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
        text = self._output.text.removeprefix("\ufeff").rstrip()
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
