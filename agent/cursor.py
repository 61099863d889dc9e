"""A place in a text that may not have arrived in full. No I/O."""

import re
from typing import Final

from msgspec import Struct

_SPACE: Final = re.compile(r"\s*")
_PART_OF_A_TOKEN: Final = re.compile(r"<[^>\n]{0,200}|[^\s<]\S{0,200}|")


class Cursor(Struct):
    """Reads tokens, which are tags on one line or have no blank in them."""

    text: str
    at: int = 0
    seen: int = 0
    """The furthest place that was looked at. Going back does not lower it."""
    ran_out: bool = False
    """The text ended in the middle of a value."""

    @property
    def is_sure(self) -> bool:
        """Whether more text would have been read the same way."""
        return not (self.ran_out or _PART_OF_A_TOKEN.fullmatch(self.text, self.seen))

    def ahead(self) -> int:
        """Where the next token begins."""
        blanks = _SPACE.match(self.text, self.at)
        start = blanks.end() if blanks else self.at
        self.seen = max(self.seen, start)
        return start

    def peek(self, token: re.Pattern[str]) -> re.Match[str] | None:
        return token.match(self.text, self.ahead())

    def take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := self.peek(token):
            self.move(found.end())
        return found

    def skip(self, token: re.Pattern[str]) -> None:
        while self.take(token):
            pass

    def until(self, end: re.Pattern[str]) -> str:
        """Take all the text up to `end`, and `end` too."""
        if not (found := end.search(self.text, self.at)):
            raise self.run_out()
        value = self.text[self.at : found.start()]
        self.move(found.end())
        return value

    def move(self, to: int) -> None:
        self.at, self.seen = to, max(self.seen, to)

    def run_out(self) -> ValueError:
        self.ran_out = True
        self.move(len(self.text))
        return ValueError("the text ends too soon")
