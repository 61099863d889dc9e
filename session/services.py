"""The parts of a session that its turns and attempts work with."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..config import Config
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

    @property
    def environ(self) -> dict[str, str]:
        """What engines and commands inherit. With the bot's token one could forge a card."""
        telegram = self.config.settings.telegram
        return {k: v for k, v in os.environ.items() if not telegram or k != telegram.token_env}

    def status(self) -> Status:
        journal = self.journal
        return status_of(
            journal.state, self.config.policy, journal.approvals, self.coordinator.offline
        )
