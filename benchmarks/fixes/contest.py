"""One contender's go at one task."""

import subprocess
import time
from typing import NamedTuple

from . import installed, script
from .task import fresh_copy

CONTENDERS = {"sayso": installed.run, "script": script.run}


class Result(NamedTuple):
    set: str
    task: str
    contender: str
    done: bool
    seconds: float
    tokens_in: int | None
    """Those that the server read. What it found in its cache is counted apart."""
    tokens_cached: int | None
    tokens_out: int | None


def can_enter(contender, task):
    return contender != "script" or task.named_file is not None


def run(set_name, task, contender, server, logs, limit_s):
    """The task is judged on what the contender left, when it ended or was stopped."""
    logs.mkdir(parents=True)
    with fresh_copy(task.project) as folder:
        assert not task.judge(folder, ""), f"{task.name} is done before anyone has worked on it."
        before = server.tokens()
        began = time.monotonic()
        reply = CONTENDERS[contender](task, folder, server, logs, began + limit_s)
        seconds = round(time.monotonic() - began, 1)
        tokens = server.tokens().since(before)
        with (logs / "changes.diff").open("w") as changes:
            diff = ["diff", "-ruN", "-x", "__pycache__", "-x", ".pytest_cache"]
            subprocess.run([*diff, task.project, folder], stdout=changes)
        return Result(set_name, task.name, contender, task.judge(folder, reply), seconds, *tokens)
