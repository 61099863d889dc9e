"""The check and local agents see more than the view. This is what their output must not pass on."""

import os
from collections.abc import Mapping
from itertools import islice
from typing import Final

from ..tree import stamp_of
from .machine import visible_environ
from .secrets import OUTPUT, Secrets, fingerprints, start_of
from .view import View

_FILE_BYTES: Final = 64_000
_ALL_BYTES: Final = 2_000_000
_MAX_FILES: Final = 20_000
_SHORTEST_VALUE: Final = 12


class Unseen:
    def __init__(self, view: View, secrets: Secrets, since: float) -> None:
        """A file that has changed `since` then may be the check's output, and does not count."""
        self.view, self._secrets, self._since_ns = view, secrets, since * 1e9
        self._values: dict[str, str] | None = None

    def learn(self, environ: Mapping[str, str]) -> None:
        """Once in a session. The smallest files come first, as settings are small."""
        if self._values is not None:
            return
        root, room, values = self.view.root, _ALL_BYTES, dict[str, str]()
        paths = (path for path in self.view.left_out() if not OUTPUT.search(path))
        stamps = ((stamp_of(root / path), path) for path in islice(paths, _MAX_FILES))
        old = ((s.size, path) for s, path in stamps if s and s.ctime_ns < self._since_ns)
        for size, path in sorted(old):
            if size > _FILE_BYTES or (room := room - size) < 0:
                break
            if "\0" not in (text := start_of(root / path, size)):
                values |= dict.fromkeys(fingerprints(text), path)
        for name in environ.keys() - visible_environ(environ).keys():
            if len(value := environ[name]) >= _SHORTEST_VALUE and not os.path.isabs(value):  # noqa: PTH117
                values[value] = f"${name}"
        self._values = values

    def find(self, text: str) -> dict[str, str]:
        """Each with its file or its variable. A build's copy of the source is no secret."""
        found = (item for item in (self._values or {}).items() if item[0] in text)
        unseen = (item for item in found if item[1].startswith("$") or not self.view.holds(item[1]))
        return {value: name for value, name in unseen if not self._secrets.is_public(value)}
