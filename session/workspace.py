"""The person's folder as a session holds it: what is private there, its shell, its checkpoints."""

import os
from collections.abc import Collection, Generator, Iterable
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..config import Config, Home
from ..core.state import State
from ..core.turn import Turn
from ..privacy import Privacy, Secrets
from ..privacy.credentials import keys_in, real_credentials
from ..sandbox.scratch import Scratch
from ..sandbox.shell import Shared, Shell, Walls
from ..workspace.ignore import walk

if TYPE_CHECKING:
    from ..workspace.checkpoints import Checkpoints
    from ..workspace.copy import WorkspaceCopy


class Workspace:
    shell: Shell

    def __init__(self, home: Home, root: Path, folder: Path, state: State) -> None:
        """`folder` is the session's own, which `forget` erases. Call `adopt` before all else."""
        self.root, self.folder = root, folder
        self.shared = Shared(Scratch(folder / "tmp"))
        self.privacy = Privacy(str(root))
        since = datetime.fromisoformat(state.started).timestamp()
        self.secrets = Secrets(self.privacy, lambda: (path for path, _ in walk(root)), since)
        self.looked_in: Turn | None = None
        """The turn in which the private files were last read."""
        self._home, self._state = home, state
        self._token_names = set[str]()
        self._edited_out: Collection[str] = ()

    def adopt(self, config: Config) -> None:
        settings = config.settings
        self._token_names |= settings.token_names  # Earlier ones stay: a surface outlives a reload.
        policies = (Path(p.limits.file) for p in config.policies)  # A DSN can hold a password.
        hidden = (*self._home.own_paths, *policies, *self._paths(settings.sandbox.hidden))
        self.privacy.adopt(
            config.private, lambda: (*map(os.path.realpath, hidden), *real_credentials(os.environ))
        )
        self.looked_in = None
        # With the bot's token, an engine or a command could forge a card.
        environ = {k: v for k, v in os.environ.items() if k not in self._token_names}
        names = settings.secret_names | self._token_names
        writable = self._paths(settings.sandbox.writable)
        readable = self._paths(settings.sandbox.readable)
        walls = Walls(self.privacy, hidden, writable, names, self._histories, readable)
        self.shell = Shell(self.root, environ, walls, self.shared)

    @property
    def keys(self) -> dict[str, str]:
        """The secrets that are in no file, each with the words to report it by."""
        named = keys_in(os.environ, self.shell.walls.secret_names)
        return dict.fromkeys(self._edited_out, "what you edited out") | named

    @contextmanager
    def keeping_back(self, files: Iterable[str], texts: Collection[str] = ()) -> Generator[None]:
        """Treat what a person took out of a handoff as private, for the length of the block."""
        self._edited_out = texts
        try:
            with self.privacy.keeping_back(files):
                yield
        finally:
            self._edited_out = ()

    @cached_property
    def checkpoints(self) -> "Checkpoints":
        from ..workspace.checkpoints import Checkpoints

        return Checkpoints(self.root, self.folder)

    @cached_property
    def copy(self) -> "WorkspaceCopy":
        from ..workspace.copy import WorkspaceCopy
        from ..workspace.history.store import Store

        others = self.folder.parent.glob("*/copy")
        store = Store(self.folder)
        return WorkspaceCopy(self.root, self.folder / "copy", self.privacy, store, others)

    def close(self) -> None:
        if "copy" in vars(self):
            self.copy.close()
        if "checkpoints" in vars(self):
            self.checkpoints.close()

    def _histories(self) -> list[Path]:
        turn = self._state.turn
        return self.secrets.read_history() if turn and turn.leaves_machine else []

    def _paths(self, names: Iterable[str]) -> tuple[Path, ...]:
        return tuple(self.root / os.path.expanduser(name) for name in names)  # noqa: PTH111
