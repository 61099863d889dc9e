"""What all the parts of one turn work with. Asking and sending take the gate as well."""

from pathlib import Path

from msgspec import Struct

from ..config import Config
from ..core.check.suspects import Suspects
from ..core.consent.egress import NetworkGrant
from ..core.own_interface import OwnInterface
from ..core.state.turn import Attempt, Turn
from .config import LiveConfig
from .journal import Journal
from .workspace import Workspace


class TurnContext(Struct):
    turn: Turn
    journal: Journal
    workspace: Workspace
    live_config: LiveConfig
    typed: str = ""
    """What the person typed, if a skill, a command or a hook has changed the prompt."""
    interface: OwnInterface | None = None
    """Where the turn's program shows its own interface, if it is to."""
    suspects: Suspects = Suspects()
    """The lines that tracing the failing check points to."""
    has_opened: bool = False
    """Whether the check has used a private file, a port, or anything else that was opened."""
    check_sockets: dict[Path, NetworkGrant] = {}
    """The sockets that a person has let the check connect to."""
    refused: set[object] = set()
    """What the sandbox was not opened for."""
    hooked_end: Attempt | None = None
    """The attempt at whose end the hooks for a turn's end have run already."""

    @property
    def config(self) -> Config:
        return self.live_config.current
