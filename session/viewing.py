"""One try's way into the view: the copy that it works on, and what a yes adds while it runs."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import anyio
from anyio.to_thread import run_sync

from ..core.endings import Done
from ..core.text import one_line
from ..core.tool_policy import Access
from ..core.turn import Turn
from ..engines.base import Wants
from ..privacy.repository import top_of
from ..sandbox.layout import HAS_NAMESPACES
from ..sandbox.needs import Copy, Sight
from ..sandbox.running import Recorded
from ..sandbox.shell import Shell
from ..workspace.history.write import Observer
from ..workspace.paths import remove_tree
from .services import Services


class Viewing:
    def __init__(self, services: Services, turn: Turn) -> None:
        self._services, self._turn, self._workspace = services, turn, services.workspace
        self.copy: Copy | None = None
        """Set while an engine's program is at work in it."""
        self._ground: Path | None = None
        self._has_run = False

    async def make_copy(self, *, is_confined: bool) -> Path:
        """Returns where the program will see it."""
        self.copy = await self._refreshed(is_mounted := HAS_NAMESPACES and is_confined)
        return self._workspace.root if is_mounted else self.copy.folder

    def sight(self) -> Sight:
        """For the program that works on the copy."""
        self._ground = Path(mkdtemp(prefix="root-", dir=self._workspace.folder))
        return Sight(self.copy, self._added_outside(), self._ground)

    async def widen(self, paths: Iterable[str]) -> None:
        """The person has just added these. A sandbox that is running can get no new mount."""
        from ..workspace.copy.handing import hand_in

        workspace = self._workspace
        self._services.open_view()
        await run_sync(workspace.view.refresh)
        for path in map(Path, paths if self.copy else ()):
            if path.is_relative_to(workspace.root):
                await workspace.copy.add(path)
            elif self._ground:
                await run_sync(hand_in, path, self._ground, workspace.privacy, workspace.masks)

    @asynccontextmanager
    async def commanding(
        self, access: Access, writes: Recorded | None, notes: list[str]
    ) -> AsyncGenerator[tuple[Shell, Recorded | None]]:
        """For a command of sayso's own loop. What it changes in the copy is merged at its end."""
        from .merge import settle

        workspace, added = self._workspace, self._added_outside()
        shell, shared = workspace.shell, workspace.shared_in_view
        if access == "git":
            self._has_run = False
            # git would take a part of its work tree that it cannot see for deleted.
            whole = top_of(workspace.root) or workspace.root
            yield shell.within(Sight(None, (*added, whole)), shared), writes
            return
        copy = await self._refreshed(
            HAS_NAMESPACES and await shell.is_sandboxed(), self._turn.leg.agent
        )
        self._has_run, ending = True, None
        observer = workspace.history.watching_installs() if await shell.is_watched() else None
        try:
            yield shell.within(Sight(copy, added), shared), _OnCopy(observer)
            ending = Done()
        finally:
            if access == "write":
                refusal, unmerged = await settle(self._services, self._turn, ending, Wants())
                notes += ["The user turned its changes down, so they are gone."] * bool(refusal)
                names = one_line(", ".join(unmerged), 300)
                notes += [f"These did not reach the user's folder: {names}"] * bool(unmerged)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True), suppress(OSError):
            if self._ground:
                await run_sync(remove_tree, self._ground)

    async def _refreshed(self, is_mounted: bool, builder: str = "") -> Copy:
        copy = self._workspace.copy
        await copy.refresh(
            link_dependencies=not is_mounted, builder=builder, keeps_head=self._has_run
        )
        return Copy(copy.folder, copy.dependencies)

    def _added_outside(self) -> tuple[Path, ...]:
        view = self._workspace.view
        return tuple(path for path in view.added if not path.is_relative_to(view.root))


class _OnCopy:
    """The recording of a command whose writes are found afterwards, by comparing the copy."""

    is_asking = False
    notes: Sequence[str] = ()

    def __init__(self, observer: Observer | None) -> None:
        self.observer = observer

    async def report(self) -> None:
        pass

    become_job = close = report
