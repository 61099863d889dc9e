"""Starting an ACP agent for one attempt. Nothing starts it before that, not even to greet it."""

import os
import re
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Final

import anyio
from anyio.abc import ByteReceiveStream

from ...config.settings import AcpAgent
from ...core.consent import Grant
from ...core.endings import Ending, Failed
from ...core.handoff import Brief, Handoff, as_text
from ...workspace.process import Output
from ..base import Host, Wants
from ..program import ProgramEngine, environment
from . import opencode
from .client import Client
from .profile import Profile

_COMMAND: Final = re.compile(r"[\s\ufeff]*[/!]")
_MENTION: Final = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|([^\s#]+))')
_STDERR_CHARS: Final = 2_000


class AcpEngine(ProgramEngine[AcpAgent]):
    def __init__(self, name: str, agent: AcpAgent, root: Path | None = None) -> None:
        super().__init__(name, agent, root)
        self._profile = opencode.OpenCode() if opencode.is_started_by(agent.argv) else Profile()
        self.wants = Wants(instructions=self._profile.instructions)

    def destination(self) -> str:
        provider = self._profile.provider(environment(self.agent))
        return f"{provider or 'a provider of its own choice'}, through {self.title}"

    async def remembers(self, thread: str) -> bool:
        """Only the running agent can tell. A thread that it has lost is not offered again."""
        return True

    def compose(self, brief: Brief) -> Handoff:
        text = as_text(brief).text
        if self._profile.may_attach_mentions:
            text = _MENTION.sub(self._escaped, text)
        if _COMMAND.match(text):
            text = f"The task:\n\n{text}"
        return Handoff(brief, text, len(text.encode()))

    async def run(self, grant: Grant, host: Host) -> Ending:
        try:
            return await self._run(grant.handoff, host)
        except ExceptionGroup as group:
            # The session knows its own errors, such as a log that cannot be written, only bare.
            raise group.exceptions[0] from None

    async def _run(self, handoff: Handoff, host: Host) -> Ending:
        self._profile.vet(host.root)
        env = self._profile.variables(environment(self.agent, host.environ))
        client, stderr = Client(self.name, self.title, self._profile, host), Output()
        async with AsyncExitStack() as stack:
            # Edits stay tracked until the process is gone, however the attempt ends.
            if not self._profile.asks_first:
                await stack.enter_async_context(host.editing(None))
            stack.push_async_callback(client.relay.close)
            process = await stack.enter_async_context(self.start(host, env=env))
            assert process.stderr
            ending = None
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_collect, process.stderr, stderr)
                ending = await client.converse(process, handoff)
                tasks.cancel_scope.deadline = anyio.current_time() + (0 if ending else 1)
            return ending or self._death(process.returncode, stderr.text.strip()[-_STDERR_CHARS:])
        raise AssertionError("nothing on the stack swallows an exception")

    def _escaped(self, mention: re.Match[str]) -> str:
        """Only the name of a real file is changed, so that a decorator in code stays as it is."""
        name = mention[1] or mention[2].rstrip(".,;:!?)'\"`]")
        path = self.root / os.path.expanduser(name)  # noqa: PTH111  Path's raises on "~name.bak"
        return f"\\{mention[0]}" if name and os.path.lexists(path) else mention[0]

    def _death(self, code: int | None, stderr: str) -> Ending:
        how = "closed its output" if code is None else f"exited with code {code}"
        advice = stderr or f"Check that `command` under [agents.{self.name}] starts an ACP agent."
        failed = Failed(f"{self.title} {how} before it finished.\n{advice}")
        return self.crash(code, stderr) or failed


async def _collect(stream: ByteReceiveStream, output: Output) -> None:
    async for chunk in stream:
        output.add(chunk)
