"""The parts of a session that its turns and attempts work with."""

from dataclasses import dataclass
from pathlib import Path

from ..config import Config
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
