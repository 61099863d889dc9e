"""The parts of a session that its turns and attempts work with."""

import os
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from ..config import Config, Home, OpenAIAgent
from ..config.loader import tightened
from ..config.settings import DEFAULT_TOKEN_ENV
from ..config.toml import ConfigError
from ..core.state import Turn
from ..core.status import status_of
from ..engines.mcp import ToolServers
from ..events import FilesChanged, SettingsReloaded, Status, Warned
from ..privacy import Privacy, Secrets
from ..privacy.credentials import credentials
from ..workspace.checkpoints import Checkpoints
from ..workspace.ignore import walk
from ..workspace.shell import Shell, Walls
from .gate import Gate
from .journal import Journal
from .permissions import Coordinator


class Services:
    def __init__(
        self,
        home: Home,
        root: Path,
        config: Config,
        journal: Journal,
        checkpoints: Checkpoints,
        tasks: TaskGroup,
    ) -> None:
        self.root, self.journal, self.checkpoints = root, journal, checkpoints
        self.coordinator = Coordinator(journal, None)
        self.gate = Gate(journal, self.coordinator, self.tighten)
        self.mcp = ToolServers(root, tasks, journal.commit)
        self._home = home
        self._token_names = {DEFAULT_TOKEN_ENV}
        self.privacy = Privacy(str(root))
        started = datetime.fromisoformat(journal.state.started).timestamp()
        self.secrets = Secrets(self.privacy, self._public_files, started)
        self.looked_in: Turn | None = None
        """The turn in which the private files were last read."""
        self.adopt(config)

    def adopt(self, config: Config) -> None:
        """Put a config in force."""
        settings = config.settings
        if settings.telegram:  # Earlier names stay, as a surface outlives a reload.
            self._token_names.add(settings.telegram.token_env)
        keys = {
            a.api_key_env
            for a in settings.agents.values()
            if isinstance(a, OpenAIAgent) and a.api_key_env
        }

        self.config = config
        self.coordinator.timeout_s = settings.ask_timeout_s
        hidden = (*self._home.own_paths, *self._paths(settings.sandbox.hidden))
        self.privacy.adopt(
            config.private, lambda: map(os.path.realpath, (*hidden, *credentials(os.environ)))
        )
        self.looked_in = None
        self.secret_names = frozenset(self._token_names | keys)
        # With the bot's token, an engine or a command could forge a card.
        self.environ = {k: v for k, v in os.environ.items() if k not in self._token_names}
        walls = Walls(
            self.privacy,
            hidden=hidden,
            writable=self._paths(settings.sandbox.writable),
            secret_names=self.secret_names,
        )
        self.shell = Shell(self.root, self.environ, walls)
        self.mcp.configure(settings.mcp, self.environ, local_only=config.policy.local_only)

    async def tighten(self) -> None:
        """Put in force what a `.sayso.toml` has gained. Raises if one cannot be read."""
        if (config := tightened(self.config)) != self.config:
            self.adopt(config)
            await self.journal.commit(
                SettingsReloaded(config.policy), Warned("A .sayso.toml has set new limits.")
            )

    async def heed_repository(self) -> None:
        """Local work goes on past a file that cannot be read. The gate does not."""
        with suppress(ConfigError):
            await self.tighten()

    def status(self) -> Status:
        journal = self.journal
        return status_of(
            journal.state, self.config.policy, journal.approvals, self.coordinator.offline
        )

    @asynccontextmanager
    async def editing(
        self, agent: str, call: str | None, paths: Sequence[Path] | None, command: str | None
    ) -> AsyncGenerator[None]:
        """Log what changes inside the block, at `paths` or by `command`, as an agent's work."""
        mark = await self.checkpoints.mark(paths, command)
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                if changes := await self.checkpoints.changes_since(mark):
                    diff = await self.checkpoints.diff(changes)
                    await self.journal.commit(FilesChanged(agent, call, changes, diff))
                await self.heed_repository()  # Before a rollback can take the file away.

    def _public_files(self) -> Iterable[str]:
        return (path for path, _ in walk(self.root))

    def _paths(self, names: Iterable[str]) -> tuple[Path, ...]:
        return tuple(self.root / os.path.expanduser(name) for name in names)  # noqa: PTH111
