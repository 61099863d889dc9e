"""A mount namespace of the test's own, where a folder can be a small disk, or read-only."""

import subprocess
from pathlib import Path

from support.user import SAYSO


class Mounts:
    def __init__(self, user):
        self._user = user

    def __enter__(self):
        self._holder = subprocess.Popen(
            ["/usr/bin/unshare", "--map-root-user", "--mount", "sh", "-c", "echo; read never"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "This test needs user and mount namespaces."
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    @property
    def enter(self):
        """What to put before a command, for it to run in the namespace."""
        return ["/usr/bin/nsenter", "-t", self._holder.pid, "-U", "-m", "--preserve-credentials"]

    def small(self, folder, megabytes=2):
        folder.mkdir(exist_ok=True)
        self._mount("-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "none", folder)

    def read_only(self, folder):
        self._mount("--bind", "-o", "ro", folder, folder)

    def inside(self, path):
        """How this process, which stays outside, reaches a path as it is in the namespace."""
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def fill(self, folder):
        """Take all of a small disk's room, and return the file that holds it."""
        ballast = self.inside(folder / "ballast")
        with ballast.open("wb", buffering=0) as file:
            assert file.write(bytes(3_000_000)) < 3_000_000
        return ballast

    def sayso(self, *args):
        return self._run("env", "-C", self._user.project, SAYSO, *args)

    def _mount(self, *args):
        done = self._run("/bin/mount", *args)
        assert done.returncode == 0, done.stderr

    def _run(self, *argv):
        return subprocess.run(
            list(map(str, [*self.enter, *argv])),
            input="",
            capture_output=True,
            text=True,
            timeout=80,
        )
