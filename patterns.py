"""Regular expressions that are compiled on first use. A short run uses few of those it imports."""

import re
from typing import cast


def regex(source: str, flags: int = 0) -> re.Pattern[str]:
    """A pattern compiled on first use. Call its own methods: `re`'s functions would not take it."""
    return cast(re.Pattern[str], _Lazy(source, flags))


class _Lazy:
    def __init__(self, source: str, flags: int) -> None:
        self.pattern, self._flags = source, flags

    def __getattr__(self, name: str) -> object:
        setattr(self, name, found := getattr(re.compile(self.pattern, self._flags), name))
        return found
