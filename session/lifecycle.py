"""Starting a session, or taking a stored one up again."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio
from anyio import to_thread

from .. import __version__
from ..config import Config, Home
from ..core import grants
from ..core.closing import after_crash
from ..core.state import State
from ..core.text import printable
from ..events import SaysoError, SessionResumed, SessionStarted, Warned
from ..store.catalog import find_log, new_log_path
from ..store.writer import create_log, open_writer
from .config import find_config
from .journal import Journal
from .runtime import Session
from .services import Services
from .turn import close_interrupted
from .workspace import Workspace


@asynccontextmanager
async def open_session(
    home: Home, workspace: Path, *, resume: str | None = None, local_only: bool = False
) -> AsyncGenerator[Session]:
    """Own a session for the length of the block. A turn still running at its end is cancelled."""
    root, state = workspace.resolve(), State()
    if printable(str(root)) != str(root):
        raise SaysoError(f"The folder {root} has a name that is not plain UTF-8 text. Rename it.")

    async def load() -> Config:
        return await find_config(
            home,
            root,
            local_only=local_only or state.local_only,
            earlier=[*map(Path, state.workspaces)],
            denied=sorted(state.denied),
        )

    config = await load()
    if resume is None:
        path = new_log_path(home.sessions)
        started = SessionStarted(path.stem, __version__, config.policy, str(root), local_only)
        await to_thread.run_sync(create_log, path, started)
    else:
        path = find_log(home.sessions, resume)

    async with open_writer(path, state.apply) as writer:
        if resume is not None:
            config = await load()  # Again, now with all that the session was ever bound by.
        journal = Journal(writer, state)
        with closing(Workspace(home, root, path.with_suffix(".files"), state)) as held:
            async with anyio.create_task_group() as tasks:
                services = Services(home, config, journal, held, tasks)
                opened_after = journal.bus.head
                if resume is not None:
                    await _recover(services, local_only)
                await journal.commit(*map(Warned, config.warnings))
                if age := config.settings.forget_after:
                    from .retention import forget_old

                    tasks.start_soon(forget_old, home, age)
                session = Session(services, tasks, load, opened_after)
                try:
                    yield session
                finally:
                    await session.close()


async def _recover(services: Services, local_only: bool) -> None:
    journal, workspace = services.journal, services.workspace
    if journal.state.intents:
        from .moves import recover

        await recover(workspace.folder, workspace.history.limit, journal.state, journal.commit)
    await close_interrupted(services, "crashed", "error", after_crash(journal.state))
    before, now = services.journal.state.workspace, str(services.workspace.root)
    moved = [Warned(f"This session was in {before}. It now works in {now}.")]
    await services.journal.commit(
        SessionResumed(__version__, services.config.policy, now, local_only),
        *grants.on_cost(services.config.policy, services.journal.state),
        *(moved if before not in ("", now) else []),
    )
