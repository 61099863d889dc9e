"""One run of sayso on a session, driven from synchronous code one happening at a time."""

import asyncio
from contextlib import ExitStack, aclosing

from sayso import events as ev
from support.session import live

_TIMEOUT_S = 60
"""Only a hang takes this long."""

_HAPPENINGS = ev.PermissionRequest, ev.TurnFinished, ev.Steered

SURFACES = {
    "tui": ev.SurfaceInfo("tui"),
    "telegram": ev.SurfaceInfo("telegram", local=False),
    "acp": ev.SurfaceInfo("acp", may_approve_egress=False),
}


class Process:
    def __init__(self, user, **options):
        self.seats = {}
        self._runner = asyncio.Runner()
        self._loop = self._runner.get_loop()
        self._happenings = asyncio.Queue()
        opened = self._loop.create_future()
        self._owner = self._loop.create_task(self._own(user, options, opened))
        self._run(asyncio.wait([opened, self._owner], return_when=asyncio.FIRST_COMPLETED))
        if self._owner.done():
            self._owner.result()
        self._session, self._link = opened.result()
        self.log = self._session.path

    async def _own(self, user, options, opened):
        async with live(user, **options) as session:
            with session.attach(SURFACES["tui"], answers=False) as link:
                self._watcher = asyncio.create_task(self._watch(link, session.state.latest))
                opened.set_result((session, link))
                await asyncio.wait([self._watcher])

    async def _watch(self, link, recovered):
        """A resume closes the turn that a crash cut off, which is no news to the machine."""
        earlier = recovered.number if recovered else 0
        async with aclosing(link.updates()) as updates:
            async for update in updates:
                match update:
                    case ev.Record(event=event) if isinstance(event, _HAPPENINGS):
                        if update.turn > earlier:
                            self._happenings.put_nowait(event)

    def tell(self, happening):
        """From any thread."""
        self._loop.call_soon_threadsafe(self._happenings.put_nowait, happening)

    def next_happening(self):
        return self._run(self._happenings.get())

    def send(self, command, surface=None):
        link = self.seats[surface][0] if surface else self._link
        return self._run(link.send(command))

    def join(self, surface):
        stack = ExitStack()
        self.seats[surface] = stack.enter_context(self._session.attach(SURFACES[surface])), stack

    def leave(self, surface):
        self.seats.pop(surface)[1].close()

    def quit(self):
        """Returns the happenings that nobody has taken."""
        with self._runner:
            self._watcher.cancel()
            self._run(self._owner)
        return [self._happenings.get_nowait() for _ in range(self._happenings.qsize())]

    def crash(self):
        """Leave the log's files as they are at this instant, as a kill would."""
        files = [self.log, self.log.with_suffix(".db-wal")]
        image = {path: path.read_bytes() for path in files}
        untaken = self.quit()
        self.log.with_suffix(".db-shm").unlink(missing_ok=True)
        for path, content in image.items():
            path.write_bytes(content)
        return untaken

    def _run(self, awaitable):
        return self._loop.run_until_complete(asyncio.wait_for(awaitable, _TIMEOUT_S))
