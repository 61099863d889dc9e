"""An engine's program in a sandbox, with no network but the relay."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from ..privacy.credentials import without_secrets
from ..workspace.child import Child
from ..workspace.history.write import Observer
from .door import Door
from .needs import Needs, View
from .shell import Serve, Shell


class Confinement(Struct, frozen=True):
    """Good for one program."""

    shell: Shell
    needs: Needs
    view: View | None
    """None for an agent on this machine, which works in place."""
    door: Door
    serve: Serve

    @property
    def api(self) -> str:
        """The base URL to give the program in place of its own."""
        if not self.needs.api:
            return ""
        own = urlsplit(self.needs.api)
        login = "".join(own.netloc.rpartition("@")[:2])
        return own._replace(scheme="http", netloc=login + urlsplit(self.door.url).netloc).geturl()

    @asynccontextmanager
    async def start(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        scratch: Sequence[Path],
        notes: list[str],
        observer: Observer | None,
    ) -> AsyncGenerator[Child]:
        """At its end, `notes` says what it made that no program may, and what became of that."""
        patterns = self.needs.variables
        own = {k: v for k, v in env.items() if any(fnmatchcase(k, each) for each in patterns)}
        env = without_secrets(env, self.shell.walls.secret_names) | own
        needs = replace(self.needs, state=(*self.needs.state, *scratch))
        plan = partial(self.shell.planner.confine, view=self.view, needs=needs)
        async with self.shell.confined(
            argv, env, plan, notes, (self.door, self.serve), observer
        ) as process:
            yield process
