"""The toolchains that programs.mk installs, on a user's PATH."""

import os
import shutil
import sys
from pathlib import Path

CACHE = (Path(__file__).parents[2] / ".cache").resolve()
_FOLDERS = ("python-tools", "node-tools", "node", "rust", "go", "java")
_SYSTEM = """
    bwrap make cc gcc as ld sed awk tr xargs uname dirname basename readlink mkdir expr which head
    cp mv ln chmod find getconf curl timeout echo stty
"""


def equip(user):
    """Put the toolchains on the PATH, with the system's programs that they call."""
    for name in _SYSTEM.split():
        if shutil.which(name, path="/usr/bin:/bin"):
            user.install(name)
    (user.bin / "python3").symlink_to(os.path.realpath(sys.executable))
    user.env["JAVA_TOOL_OPTIONS"] = f"-Duser.home={user.home}"  # Java does not go by HOME.
    user.env["YARN_CACHE_FOLDER"] = str(user.home / ".cache/yarn")  # As root, nor does yarn.
    path = [str(user.bin), *(str(CACHE / name / "bin") for name in _FOLDERS)]
    user.env |= {"PATH": os.pathsep.join(path), "JAVA_HOME": str(CACHE / "java/lib/jvm")}
    user.env |= {f"GIT_{who}_NAME": "A" for who in ("AUTHOR", "COMMITTER")}
    user.env |= {"EMAIL": "a@example.com", "CGO_ENABLED": "0"}
