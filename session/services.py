"""The parts of a session that its turns and attempts work with."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..config import Config
from ..config.settings import DEFAULT_TOKEN_ENV
from ..core.status import status_of
from ..events import Status
from ..workspace.checkpoints import Checkpoints
from .asking import Coordinator
from .gate import Gate
from .journal import Journal


@dataclass(slots=True)
class Services:
    root: Path
    config: Config
    journal: Journal
    coordinator: Coordinator
    gate: Gate
    checkpoints: Checkpoints
    token_names: set[str] = field(default_factory=lambda: {DEFAULT_TOKEN_ENV})
    """Every variable that has held the bot's token: a surface outlives a reload."""

    def __post_init__(self) -> None:
        self.adopt(self.config)

    def adopt(self, config: Config) -> None:
        self.config = config
        self.coordinator.timeout_s = config.settings.ask_timeout_s
        if telegram := config.settings.telegram:
            self.token_names.add(telegram.token_env)

    @property
    def environ(self) -> dict[str, str]:
        """What engines and commands inherit. With the bot's token one could forge a card."""
        return {name: value for name, value in os.environ.items() if name not in self.token_names}

    def status(self) -> Status:
        journal = self.journal
        return status_of(
            journal.state, self.config.policy, journal.approvals, self.coordinator.offline
        )
