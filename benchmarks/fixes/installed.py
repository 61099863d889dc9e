"""The installed `sayso` command, as a new user has it."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit

from .jail import PATH

SAYSO = Path(sys.executable).with_name("sayso")


def configure(home, **agent):
    (home / "config.toml").write_text(tomlkit.dumps({"agents": {"local": agent}}))


def environ(home, logs):
    return {"PATH": PATH, "HOME": home, "SAYSO_HOME": str(logs), "LANG": "C.UTF-8"}


def run(task, folder, server, logs, deadline):
    """Its reply. With nobody to ask, it cannot escalate, so all the work is the model's."""
    configure(logs, kind="openai", url=server.url, model=server.model)
    check = ["--check", task.check] if task.check else []
    with (
        TemporaryDirectory() as home,
        (logs / "stderr.txt").open("w") as errors,
        subprocess.Popen(
            [SAYSO, "run", "--json", *check, task.prompt],
            cwd=folder,
            env=environ(home, logs),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as sayso,
    ):
        try:
            output, _ = sayso.communicate(timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            sayso.send_signal(signal.SIGINT)
            output, _ = sayso.communicate()
    (logs / "result.json").write_text(output)
    return json.loads(output)["text"] or ""
