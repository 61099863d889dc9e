"""The repository and the disks under it, as the person and the oracle reach them."""

import os
import subprocess
from contextlib import suppress

from support.user import SAYSO

PATHS = "a.txt", "b.txt", "src/c.txt", "src/d.txt", "notes.local", "data.local"
"""Few, so that writers meet. Git ignores the last two."""


class Place:
    def __init__(self, user, mounts=None):
        """With `mounts`, the project and the sessions are each on a tmpfs that can be filled."""
        self.user, self._ballast = user, []
        self.root, self.disks, self._enter = user.project, {}, []
        if mounts:
            for name, folder in ("project", user.project), ("sessions", user.data / "sessions"):
                mounts.small(folder, megabytes=16)
                self.disks[name] = mounts.inside(folder)
            self.root, self._enter = self.disks["project"], mounts.enter

    def argv(self, *argv):
        return [*map(str, [*self._enter, "env", "-C", self.user.project, *argv])]

    def git(self, *args, input=b""):
        return self._run(
            "git", "-c", "user.name=a", "-c", "user.email=a@a.example", *args, input=input
        )

    def sayso(self, *args):
        return self._run(SAYSO, *args, input=b"")

    def read(self, path):
        return file.read_bytes() if (file := self.root / path).exists() else None

    def files(self):
        return {path: content for path in PATHS if (content := self.read(path)) is not None}

    def fill(self, disk, spare_blocks):
        room = os.statvfs(folder := self.disks[disk])
        if (size := (room.f_bavail - spare_blocks) * room.f_bsize) > 0:
            # With no name, so that nobody takes it for one of the project's files.
            self._ballast.append(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
            with suppress(OSError):  # sayso may have taken the last of it meanwhile.
                os.write(self._ballast[-1], bytes(size))

    def make_room(self):
        while self._ballast:
            os.close(self._ballast.pop())

    def _run(self, *argv, input):
        argv = self.argv(*argv)
        return subprocess.run(argv, input=input, env=self.user.env, capture_output=True, timeout=60)
