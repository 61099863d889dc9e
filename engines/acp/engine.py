"""Starting an ACP agent for one attempt. Nothing starts it before that, not even to greet it."""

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

_LEAD_IN: Final = "The task:\n\n"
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
        handoff = as_text(brief)
        # An agent takes a prompt that starts like this for one of its commands.
        if handoff.text.lstrip().lstrip("\ufeff").lstrip().startswith(("/", "!")):
            return Handoff(brief, _LEAD_IN + handoff.text, len(_LEAD_IN) + handoff.size)
        return handoff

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

    def _death(self, code: int | None, stderr: str) -> Ending:
        how = "closed its output" if code is None else f"exited with code {code}"
        advice = stderr or f"Check that `command` under [agents.{self.name}] starts an ACP agent."
        failed = Failed(f"{self.title} {how} before it finished.\n{advice}")
        return self.crash(code, stderr) or failed


async def _collect(stream: ByteReceiveStream, output: Output) -> None:
    async for chunk in stream:
        output.add(chunk)
