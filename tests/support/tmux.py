"""A user's shell in a real terminal: a tmux server of its own, with one pane."""

import re
import subprocess
import time

from .user import SAYSO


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
        self("kill-server")

    def __call__(self, *words):
        command = ["/usr/bin/tmux", "-S", self._socket, *words]
        user = self._user
        return subprocess.check_output(command, cwd=user.project, env=user.env, text=True)

    @property
    def screen(self):
        return self("capture-pane", "-p", "-J")

    def fact(self, name):
        return self("display-message", "-p", f"#{{{name}}}").strip()

    def until(self, is_met, timeout_s=30):
        deadline = time.monotonic() + timeout_s
        while not (found := is_met()):
            assert time.monotonic() < deadline, f"The screen is:\n{self.screen}"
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
