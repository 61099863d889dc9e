"""What all the parts of one turn work with. Asking and sending take the gate as well."""

from msgspec import Struct

from ..config import Config
from ..core.check.suspects import Suspects
from ..core.state.turn import Turn
from .config import LiveConfig
from .journal import Journal
from .workspace import Workspace


class TurnContext(Struct):
    turn: Turn
    journal: Journal
    workspace: Workspace
    live_config: LiveConfig
    suspects: Suspects = Suspects()
    """The lines that tracing the failing check points to."""

    @property
    def config(self) -> Config:
        return self.live_config.current
