"""The `sayso` command, made to stop before each of its own writes until the test lets it go on.

A stop is sent as its kind and its moment. The kinds are "plan" before a move is planned, "draft"
before a new file is written, "swap" before a rename or an unlink, and "store" before content is
saved.

Its arguments are a socket's descriptor, a fault to plant or "", and then sayso's.
"""

import os
import socket
import sys
import threading
from pathlib import Path

from sayso.__main__ import main
from sayso.session.stored.undo import Mover
from sayso.workspace.history.plan import MovePlanner
from sayso.workspace.history.recording import Recording
from sayso.workspace.history.saving import Snapshot


def blame_the_agent_for_every_change():
    def close(snapshot, honest=Snapshot.close):
        snapshot._author = "agent"
        honest(snapshot)

    Snapshot.close = close


def save_nothing_before_an_unlink():
    def before(recording, write, honest=Recording.before):
        if write.kind != "remove":
            honest(recording, write)

    Recording.before = before


def roll_back_over_later_saves():
    MovePlanner._undo = lambda planner, change, _now: planner._filled(change.before)


def stop_before_writes(line):
    project, sessions = f"{Path.cwd()}/", f"{os.environ['SAYSO_HOME']}/sessions/"
    lock, purposes = threading.Lock(), ["file tool"]

    async def move(mover, edit, purpose, changes, honest=Mover._move):
        stop("plan", purpose)
        purposes.append(purpose)
        try:
            return await honest(mover, edit, purpose, changes)
        finally:
            purposes.pop()

    def stop(kind, moment):
        with lock:
            line.send(f"{kind}:{moment}".encode())
            line.recv(1)

    def hook(event, args):
        if event == "open" and args[2] & os.O_CREAT and str(args[0]).startswith(project):
            stop("draft", purposes[-1])
        elif event in ("os.rename", "os.remove") and str(args[0]).startswith(project):
            stop("swap", purposes[-1])
        elif event == "os.rename" and str(args[0]).startswith(sessions):
            stop("store", "saving")

    Mover._move = move
    sys.addaudithook(hook)


if __name__ == "__main__":
    descriptor, fault = sys.argv.pop(1), sys.argv.pop(1)
    if fault:
        globals()[fault]()
    stop_before_writes(socket.socket(fileno=int(descriptor)))
    main()
