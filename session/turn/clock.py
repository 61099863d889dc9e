"""An attempt's time, which does not count what a person or the check takes."""

import math
from collections.abc import Generator
from contextlib import contextmanager

import anyio


class AttemptClock:
    def __init__(self) -> None:
        self.scope = anyio.CancelScope()
        """Cancels the attempt when its time is up, or when it is stopped."""
        self.stopped_by = ""
        self._pauses, self._time_left = 0, math.inf

    def stop(self, reason: str) -> None:
        self.stopped_by = self.stopped_by or reason
        self.scope.cancel()

    @contextmanager
    def paused(self) -> Generator[None]:
        if not self._pauses:
            self._time_left = self.scope.deadline - anyio.current_time()
        self._pauses, self.scope.deadline = self._pauses + 1, math.inf
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self.scope.deadline = anyio.current_time() + self._time_left
