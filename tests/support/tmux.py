"""A user's shell in a real terminal: a tmux server of its own, with one pane."""

import re
import subprocess
import time

import psutil

from .user import SAYSO


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Tmux:
    def __init__(self, user, socket):
        self._user, self._socket = user, socket

    def __enter__(self):
        (self._user.bin / "sayso").symlink_to(SAYSO)
        shell = "env", "PS1=shell> ", "bash", "--norc"
        self("-f", "/dev/null", "new-session", "-d", "-x", "120", "-y", "40", *shell)
        self.sees("shell>")
        return self

    def __exit__(self, *_):
        started = psutil.Process(int(self.fact("pid"))).children(recursive=True)
        self("kill-server")
        self.until(lambda: not any(map(_is_alive, started)), shows_screen=False)

    def __call__(self, *words):
        command = ["/usr/bin/tmux", "-S", self._socket, *words]
        user = self._user
        return subprocess.check_output(command, cwd=user.project, env=user.env, text=True)

    @property
    def screen(self):
        return self("capture-pane", "-p", "-J")

    def fact(self, name):
        return self("display-message", "-p", f"#{{{name}}}").strip()

    def until(self, is_met, timeout_s=30, *, shows_screen=True):
        deadline = time.monotonic() + timeout_s
        while not (found := is_met()):
            assert time.monotonic() < deadline, self.screen if shows_screen else "It timed out."
            time.sleep(0.05)
        return found

    def sees(self, pattern):
        return self.until(lambda: re.search(pattern, self.screen))

    def press(self, *keys):
        self("send-keys", *keys)

    def enter(self, line):
        self.press("-l", line)
        time.sleep(0.3)  # Or a program takes the line and its Enter for a paste.
        self.press("Enter")

    def answer(self, key):
        time.sleep(1)  # The pause without which a key is the program's.
        self.press(key)

    def start(self, command):
        """Run a `sayso` command and say yes to its first question, which is returned."""
        self.enter(f"clear; {command}; echo exit=$?")
        question = self.sees(r"(?s)Start .*Allow\? \[y/N\]")[0]
        self.enter("y")
        return question

    def exit_code(self):
        return int(self.sees(r"exit=(\d+)")[1])
