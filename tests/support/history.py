"""A workspace's history with no session around it. Commands run under the real watcher."""

import os
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from anyio.to_thread import run_sync

from sayso.core.state.edits import swapped
from sayso.sandbox.watcher import spawn_watched
from sayso.workspace.history.history import History
from sayso.workspace.history.saving import Origin
from sayso.workspace.process import Output, communicate


class Moved(NamedTuple):
    files: tuple
    kept: tuple


class Rig:
    def __init__(self, root, folder, limit=1_000_000_000):
        self.history = History(root, folder, limit)
        self.events, self.asked, self.answer = [], [], False
        self.output = ""
        self.steps = ()
        """Those of the last move."""

    def commit(self, *events):
        self.events += events

    def may_go_unsaved(self, what, why):
        self.asked.append(what)
        return self.answer

    def withdraw(self):
        pass

    @asynccontextmanager
    async def started(self, script):
        self.recorder = self.history.recorder(self, Origin(1, "agent", None))
        recording = self.history.watching(self.recorder, "agent")
        env = {"PATH": os.defpath, "HOME": str(Path.home())}
        argv, root = ["/bin/sh", "-c", script], self.history.root
        async with spawn_watched(argv, cwd=root, env=env, observers=[recording]) as process:
            yield process
        await run_sync(recording.close)

    async def run(self, script):
        """The changes that a script was seen to make."""
        output = Output()
        async with self.started(script) as process:
            await communicate(process, b"", output.add, output.add)
        self.output = output.text
        return self.changes

    @property
    def changes(self):
        return tuple(self.recorder.reported)

    async def compare(self, work, paths=None):
        """The changes that a snapshot finds."""
        self.recorder = self.history.recorder(self, Origin(1, "agent", None))
        snapshot = await self.history.snapshot(self.recorder, paths)
        work()
        snapshot.close()
        return self.changes

    async def take_back(self, changes, *, sets_aside=True):
        self.steps, kept = await self.history.plan(changes, sets_aside=sets_aside)
        left = await self.history.carry_out(self.steps)
        files = (step.path for step in self.steps if not step.is_folder and step.path not in left)
        return Moved(tuple(sorted(files)), tuple(sorted({*kept, *left})))

    async def bring_in(self, changes):
        return await self.take_back(swapped(changes), sets_aside=False)


def tree(root=Path()):
    def state(path):
        if path.is_symlink():
            return path.readlink()
        return path.is_dir() or path.read_bytes(), path.stat().st_mode

    return {path.relative_to(root): state(path) for path in root.rglob("*")}
