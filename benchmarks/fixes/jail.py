"""Running code that a model has edited: with no network, and no writes outside its folder."""

import os
import subprocess

from ..harness import CACHE

PATH = os.pathsep.join([str((CACHE / "pytest/bin").resolve()), os.defpath])
"""Python with pytest, and the system's programs. sayso's commands get the same."""

_JAIL = "--unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp"
_LIMIT_S = 120


def shell(line, folder):
    """A finished command, with its errors among its output."""
    cache = CACHE.resolve()
    mounts = ["--ro-bind", cache, cache, "--bind", folder, folder, "--chdir", folder]
    return subprocess.run(
        ["bwrap", *_JAIL.split(), *mounts, "timeout", "-sKILL", str(_LIMIT_S), "sh", "-c", line],
        # Cached bytecode would hide an edit of the same length that is made in the same second.
        env={"PATH": PATH, "HOME": "/tmp", "PYTHONDONTWRITEBYTECODE": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )


def passes(line, folder):
    return shell(line, folder).returncode == 0
