"""Starting an ACP agent for one attempt. Nothing starts it before that, not even to greet it."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from ...config.settings import AcpAgent
from ...core.consent.egress import Grant
from ...core.handoff.brief import Brief, Handoff, as_text
from ...core.routing.endings import Ending
from ...sandbox.layout import HAS_NAMESPACES
from ..base import EngineTraits, Host, ProgramRequirements
from ..program import (
    ProgramEngine,
    Stderr,
    early_exit,
    environment,
    without_command,
    without_mentions,
)
from . import opencode
from .client import Client
from .profile import Profile


class AcpEngine(ProgramEngine[AcpAgent]):
    def __init__(self, name: str, agent: AcpAgent, root: Path | None = None) -> None:
        super().__init__(name, agent, root)
        self._profile = opencode.OpenCode() if opencode.is_started_by(agent.argv) else Profile()
        self.traits = EngineTraits(instructions=self._profile.instructions)
        self.tried_with = self._profile.tried_with

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        return self._profile.variables(environment(self.agent, base))

    def requirements(self) -> ProgramRequirements:
        return self.needing(self._profile.requirements(environment(self.agent), self.root))

    def adds(self) -> tuple[str, ...]:
        return self._profile.adds

    def destination(self) -> str:
        provider = self._profile.provider(environment(self.agent))
        return f"{provider or 'a provider of its own choice'}, through {self.title}"

    async def remembers(self, thread: str) -> bool:
        """Only the running agent can tell. A thread that it has lost is not offered again."""
        return True

    def compose(self, brief: Brief) -> Handoff:
        text = (handoff := as_text(brief)).text
        if self._profile.may_attach_mentions:
            text = without_mentions(text, self.root)
        return handoff.reworded(without_command(text))

    async def run(self, grant: Grant, host: Host) -> Ending:
        confinement = host.confinement
        if not (confinement and confinement.copy):  # A copy holds no agent's settings.
            self._profile.vet(host.root)
        relay = confinement.api if confinement else ""
        env = self._profile.variables(environment(self.agent, host.shell.environ), relay)
        if confinement:
            self._profile.prepare(env)
            env |= self._profile.in_view if confinement.view_mounts and HAS_NAMESPACES else {}
        client = Client(self.name, self.title, self._profile, host)
        async with AsyncExitStack() as stack:
            process = await stack.enter_async_context(
                self.start(host, env=env, asks_first=self._profile.asks_first)
            )
            stderr = stack.enter_context(Stderr(process))
            ending = await client.converse(process, grant.handoff)
            return ending or self._death(process.returncode, await stderr.last_words())
        raise AssertionError("nothing on the stack swallows an exception")

    def _death(self, code: int | None, stderr: str) -> Ending:
        advice = stderr or f"Check that `command` under [agents.{self.name}] starts an ACP agent."
        return self.crash(code, stderr) or early_exit(self.title, code, advice)
