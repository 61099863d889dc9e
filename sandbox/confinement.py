"""An engine's program in a sandbox, with no network but the relay if its traffic can pass that."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

from ..workspace.history.writes import Observer
from ..workspace.process import Child
from .layout import MountedCopy, ProgramRequirements, ViewMounts
from .relay_port import RelayPort
from .shell import Serve, Shell


class Confinement(Struct, frozen=True):
    """Good for one program."""

    shell: Shell
    requirements: ProgramRequirements
    view_mounts: ViewMounts | None
    """None for an agent on this machine."""
    copy: MountedCopy | None
    relay: tuple[RelayPort, Serve] | None
    """None if its traffic cannot pass one."""

    @property
    def api(self) -> str:
        """The base URL to give the program in place of its own."""
        if not (self.relay and self.requirements.api):
            return ""
        own = urlsplit(self.requirements.api)
        login = "".join(own.netloc.rpartition("@")[:2])
        return own._replace(
            scheme="http", netloc=login + urlsplit(self.relay[0].url).netloc
        ).geturl()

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
        plan = partial(
            self.shell.planner.confine,
            network=not self.relay,
            requirements=replace(self.requirements, state=(*self.requirements.state, *scratch)),
            view_mounts=self.view_mounts,
            copy=self.copy,
        )
        async with self.shell.confined(argv, env, plan, notes, self.relay, observer) as process:
            yield process
