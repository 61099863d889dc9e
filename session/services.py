"""The parts of a session that its turns and attempts work with, and the config that binds them."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.abc import TaskGroup
from msgspec.structs import replace

from ..config import Config, Home
from ..config.loader import tightened
from ..config.toml import ConfigError
from ..core import grants
from ..core.limits import forbidden
from ..core.status import status_of
from ..core.wording import lasts_for
from ..engines.mcp import ToolServers
from ..events import Queued, SettingsReloaded, Status, Warned
from .editor import Buffers
from .gate import Gate
from .inbox import Inbox
from .journal import Journal
from .permissions import Coordinator
from .recipes import Recipes
from .subfolders import Subfolders
from .witnesses import Witnesses
from .workspace import Workspace

if TYPE_CHECKING:
    from .moves import Mover


class Services:
    def __init__(
        self, home: Home, config: Config, journal: Journal, workspace: Workspace, tasks: TaskGroup
    ) -> None:
        self.journal, self.workspace = journal, workspace
        self.coordinator = Coordinator(journal)
        self.witnesses = Witnesses(home, journal, tasks)
        self.gate = Gate(journal, self.coordinator, self.tighten, self.witnesses)
        self.mcp = ToolServers(workspace.root, tasks, journal.commit)
        self.inbox, self.buffers = Inbox(journal), Buffers(journal, workspace)
        self.recipes = Recipes(home.config.parent, workspace, self.mcp)
        self.gauges: dict[str, tuple[int, int | None]] = {}
        """For each agent, the tokens in its latest request, and its window."""
        self._subfolders = Subfolders(journal, workspace.privacy)
        workspace.shared.jobs.record = journal.commit
        self.adopt(config)

    @cached_property
    def mover(self) -> "Mover":
        from .moves import Mover

        return Mover(self.workspace.history, self.journal.state, self.journal.commit)

    def adopt(self, config: Config) -> None:
        """Put a config in force."""
        self.config = config
        self.coordinator.timeout_s = config.settings.ask_timeout_s
        self.workspace.adopt(config)
        environ = self.workspace.shell.environ
        is_closed = config.policy.local_only or bool(forbidden(config.policy, measured=False))
        self.mcp.configure(config.settings.mcp, environ, local_only=is_closed)
        self.witnesses.adopt(config)
        self.recipes.look()

    async def tighten(self) -> None:
        """Put in force what a policy or a `.sayso.toml` has gained.

        It raises if one of the latter, in the workspace or above it, cannot be read.
        """
        self.open_view()
        files = await self._subfolders.find()
        await self._subfolders.heed(self.config, files)
        if (config := tightened(self.config)) != self.config:
            is_policy = config.policies != self.config.policies
            news = "A policy has changed." if is_policy else "A .sayso.toml has set new limits."
            ended = grants.on_policy(self.config.policy, config.policy)
            self.adopt(config)
            await self.journal.commit(
                SettingsReloaded(config.policy),
                *ended,
                *grants.on_cost(config.policy, self.journal.state) * is_policy,
                Warned(" ".join([news, *(each.problem for each in config.policies)]).strip()),
            )

    def open_view(self) -> None:
        """To `sandbox.readable`, and to what the person has let the agent at work see."""
        turn, lasting = self.journal.state.turn, self.journal.lasting
        own = (each for each in lasting if turn and each.agent == turn.leg.agent)
        readable = (Path(os.path.normpath(each)) for each in self.workspace.shell.walls.readable)
        asked = (Path(each.scope) for each in own if each.kind in ("read", "write"))
        self.workspace.view.added = [*asked, *readable]

    async def heed_limits(self) -> None:
        """Like `tighten`, for local work, which goes on past a file that cannot be read."""
        with suppress(ConfigError):
            await self.tighten()

    async def relays_commands(self) -> bool:
        """Whether the network that a command may be given is the relay."""
        is_wanted = self.config.settings.sandbox.network == "relay"
        return is_wanted and await self.workspace.shell.is_sandboxed()

    def status(self) -> Status:
        journal = self.journal
        status = status_of(
            journal.state, self.config.policy, journal.approvals, self.coordinator.offline
        )
        tokens, window = self.gauges.get(status.agent, (None, None))
        lasting = (each for each in journal.lasting if each.for_session)
        return replace(
            status,
            model=getattr(self.config.settings.agents.get(status.agent), "model", None) or "",
            tokens=tokens,
            window=window,
            queued=tuple(Queued(each.id, each.prompt.text) for each in self.inbox.messages),
            jobs=len(self.workspace.shared.jobs.running),
            lasting=tuple(
                f"{e.agent}: {lasts_for(e.kind, [e.scope])}, this session" for e in lasting
            ),
            commands=self.recipes.descriptions,
        )
