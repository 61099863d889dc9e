"""How fast a local server reads a prompt, as it was measured in earlier requests."""

from contextlib import suppress
from hashlib import sha256
from typing import Final

from ...config import find_home

_FEWEST_TOKENS: Final = 200
"""A shorter text is timed more by the server's fixed costs than by its length."""


class ReadingSpeed:
    """The speed of one agent's model. It is only a hint, so a lost figure is no error."""

    def __init__(self, agent: str, model: str) -> None:
        key = sha256(f"{agent} {model}".encode()).hexdigest()[:16]
        self._file = find_home().speeds / key

    @property
    def tokens_per_s(self) -> float | None:
        with suppress(OSError, ValueError):
            return int(self._file.read_text("ascii"))
        return None

    def note(self, new_tokens: int, waited_s: float) -> None:
        """Take in a wait for a first token. It may have been cached, so the figure rises slowly."""
        if new_tokens >= _FEWEST_TOKENS:
            measured = new_tokens / waited_s
            speed = min(measured, 2 * (self.tokens_per_s or measured))
            with suppress(OSError):
                self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._file.write_text(str(max(1, round(speed))), "ascii")
