"""Starting an ACP agent for one attempt. Nothing starts it before that, not even to greet it."""

import os
import re
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Final

from ...config.settings import AcpAgent
from ...core.consent import Grant
from ...core.endings import Ending
from ...core.handoff import Brief, Handoff, as_text
from ..base import Host, Wants
from ..program import ProgramEngine, Stderr, early_exit, environment
from . import opencode
from .client import Client
from .profile import Profile

_COMMAND: Final = re.compile(r"[\s\ufeff]*[/!]")
_MENTION: Final = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|([^\s#]+))')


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
        self._profile.vet(host.root)
        env = self._profile.variables(environment(self.agent, host.shell.environ))
        client = Client(self.name, self.title, self._profile, host)
        async with AsyncExitStack() as stack:
            # Edits stay tracked until the process is gone, however the attempt ends.
            if not self._profile.asks_first:
                await stack.enter_async_context(host.editing())
            process = await stack.enter_async_context(self.start(host, env=env))
            stderr = stack.enter_context(Stderr(process))
            ending = await client.converse(process, grant.handoff)
            return ending or self._death(process.returncode, await stderr.last_words())
        raise AssertionError("nothing on the stack swallows an exception")

    def _escaped(self, mention: re.Match[str]) -> str:
        """Only the name of a real file is changed, so that a decorator in code stays as it is."""
        name = mention[1] or mention[2].rstrip(".,;:!?)'\"`]")
        path = self.root / os.path.expanduser(name)  # noqa: PTH111  Path's raises on "~name.bak"
        return f"\\{mention[0]}" if name and os.path.lexists(path) else mention[0]

    def _death(self, code: int | None, stderr: str) -> Ending:
        advice = stderr or f"Check that `command` under [agents.{self.name}] starts an ACP agent."
        return self.crash(code, stderr) or early_exit(self.title, code, advice)
