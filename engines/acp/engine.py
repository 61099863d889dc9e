"""Starting an ACP agent for one attempt. Nothing starts it before that, not even to greet it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from ...config.settings import AcpAgent
from ...core.consent.egress import Grant
from ...core.handoff.brief import Brief, Handoff, as_text
from ...core.routing.endings import Ending
from ..agent_folder import uses_stand_ins
from ..base import EngineTraits, Host, ProgramRequirements
from ..program import ProgramEngine, Stderr, early_exit, environment
from . import opencode
from .client import Client
from .profile import Profile

_COMMAND: Final = re.compile(r"[\s\ufeff]*[/!]")
_MENTION: Final = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|([^\s#]+))')


class AcpEngine(ProgramEngine[AcpAgent]):
    refuses_older = False

    def __init__(self, name: str, agent: AcpAgent, root: Path | None = None) -> None:
        super().__init__(name, agent, root)
        self._profile = opencode.OpenCode() if opencode.is_started_by(agent.argv) else Profile()
        self.traits = EngineTraits(instructions=self._profile.instructions)
        self.tried_with = self._profile.tried_with

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        return self._profile.variables(environment(self.agent, base))

    def requirements(self) -> ProgramRequirements:
        return self.with_common_requirements(
            self._profile.requirements(environment(self.agent), self.root)
        )

    def adds(self) -> tuple[str, ...]:
        return self._profile.adds

    def destination(self) -> str:
        provider = self._profile.provider(environment(self.agent))
        return f"{provider or 'a provider of its own choice'}, through {self.title}"

    async def remembers(self, thread: str) -> bool:
        """Always true, as only the running agent can tell. A lost thread is not offered again."""
        return True

    def compose(self, brief: Brief) -> Handoff:
        text = (handoff := as_text(brief)).text
        if self._profile.may_attach_mentions:
            text = _escape_mentions(text, self.root)
        return handoff.reworded(_escape_command(text))

    async def run(self, grant: Grant, host: Host) -> Ending:
        confinement = host.confinement
        if not (confinement and confinement.copy):  # A copy holds no agent's settings.
            self._profile.vet(host.root)
        relay = confinement.api if confinement else ""
        env = self._profile.variables(environment(self.agent, host.shell.environ), relay)
        if confinement:
            self._profile.prepare(env)
            env |= self._profile.stand_in_variables if uses_stand_ins(confinement) else {}
        client = Client(self.name, self.title, self._profile, host, is_confined=bool(confinement))
        async with self.start(host, env=env, asks_first=self._profile.asks_first) as process:
            with Stderr(process) as stderr:
                if ending := await client.converse(process, grant.handoff):
                    return ending
                code, said = process.returncode, await stderr.last_words()
        advice = said or f"Check that `command` under [agents.{self.name}] starts an ACP agent."
        return self.crash(code, said) or early_exit(self.title, code, advice)


def _escape_command(text: str) -> str:
    """Keep a prompt that starts with / or ! from being run as one of the agent's commands."""
    return f"The task:\n\n{text}" if _COMMAND.match(text) else text


def _escape_mentions(text: str, root: Path) -> str:
    """Keep an agent from uploading each `@file`. A decorator names no file, and stays as it is."""

    def escaped(mention: re.Match[str]) -> str:
        name = mention[1] or mention[2].rstrip(".,;:!?)'\"`]")
        path = root / os.path.expanduser(name)  # noqa: PTH111  Path's raises on "~name.bak"
        return f"\\{mention[0]}" if name and os.path.lexists(path) else mention[0]

    return _MENTION.sub(escaped, text)
