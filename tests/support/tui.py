"""The installed TUI in a real pty, and the screen that a person would see there."""

import os
import threading
from contextlib import suppress

import pyte

PATIENCE_S = 30
ALLOW, DENY, UNREAD, IDLE = "Ctrl+Y Allow", "Ctrl+N Deny", "to read the rest", "Enter send"
PAGE_DOWN = "\x1b[6~"


class Tui:
    """Entering waits for the first screen. Leaving ends the process, if the test has not."""

    def __init__(self, user, *args, size=(24, 80), **env):
        self._spawn = lambda: user.terminal(*args, size=size, **env)
        self._screen = pyte.Screen(size[1], size[0])
        self._changed = threading.Condition()
        self._drainer = threading.Thread(target=self._drain, daemon=True)
        self._hanging_up = False
        self._over = False

    def __enter__(self):
        self.process = self._spawn()
        self.process.delaybeforesend = None
        self._drainer.start()
        try:
            self._wait(lambda text: " sent" in text or "Sessions" in text, "the first screen")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process.isalive():
            self.process.kill(15)
        self._drainer.join(10)
        self.process.close(force=True)

    @property
    def text(self):
        with self._changed:
            return "\n".join(line.rstrip() for line in self._screen.display)

    def wait_for(self, text):
        self._wait(lambda shown: text in shown, repr(text))

    def wait_until_gone(self, text):
        self._wait(lambda shown: text not in shown, f"{text!r} to go")

    def type(self, text):
        self.process.send(text)

    def paste(self, text):
        self.type(f"\x1b[200~{text}\x1b[201~")

    def prompt(self, text):
        """Send a prompt or a command, once no turn is running."""
        self.wait_for(IDLE)
        self.type(f"{text}\r")

    def approve(self):
        """Wait for a question to take answers, read it to its end, and allow it."""
        self.wait_for(DENY)
        while UNREAD in (page := self.text):
            self.type(PAGE_DOWN)
            self._wait(lambda shown, page=page: _unread(shown) != _unread(page), "a new page")
        self.wait_for(ALLOW)
        self.type("\x19")
        self.wait_until_gone(DENY)

    def deny(self):
        self.wait_for(DENY)
        self.type("\x0e")
        self.wait_until_gone(DENY)

    def quit(self):
        """Returns the exit code."""
        self.type("\x11")
        return self.wait()

    def hang_up(self):
        """Close the terminal, as closing its window would. Returns the exit code."""
        self._hanging_up = True
        self.type("x")  # Its echo wakes the reader, which holds the terminal open until then.
        self._drainer.join(PATIENCE_S)
        with open(os.devnull) as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), self.process.child_fd)
        return self.wait()

    def wait(self):
        self._drainer.join(PATIENCE_S)
        assert not self._drainer.is_alive(), f"The TUI did not exit:\n{self.text}"
        return self.process.wait()

    def _wait(self, holds, what):
        with self._changed:
            self._changed.wait_for(lambda: holds(self.text) or self._over, PATIENCE_S)
            assert holds(self.text), f"Waited in vain for {what}:\n{self.text}"

    def _drain(self):
        stream = pyte.ByteStream(self._screen)
        with suppress(OSError):  # How Linux says that the other end has closed.
            while not self._hanging_up and (data := os.read(self.process.child_fd, 65536)):
                with self._changed:
                    stream.feed(data)
                    self._changed.notify_all()
        with self._changed:
            self._over = True
            self._changed.notify_all()


def _unread(screen):
    return [line for line in screen.split("\n") if UNREAD in line]
