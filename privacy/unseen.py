"""The check and local agents see more than the view. This is what their output must not pass on."""

import os
from collections.abc import Container, Mapping
from itertools import islice
from typing import Final

from ..patterns import regex
from ..tree import stamp_of
from .machine import visible_environ
from .secrets import Secrets, fingerprints, start_of
from .view import View

_LOG: Final = regex(r"\.log$|(^|/)logs?/")
_FILE_BYTES: Final = 64_000
_ALL_BYTES: Final = 2_000_000
_MAX_FILES: Final = 20_000
_SHORTEST_VALUE: Final = 12


class Unseen:
    def __init__(self, view: View, secrets: Secrets) -> None:
        self.view, self._secrets, self._values = view, secrets, dict[str, str]()

    def learn(self, environ: Mapping[str, str], outputs: Container[str]) -> None:
        """The smallest files come first, as settings are small. `outputs` are the check's own."""
        root, room, values = self.view.root, _ALL_BYTES, {**self._values}
        paths = (p for p in self.view.left_out() if p not in outputs and not _LOG.search(p))
        stamps = ((stamp_of(root / path), path) for path in islice(paths, _MAX_FILES))
        for size, path in sorted((stamp.size, path) for stamp, path in stamps if stamp):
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
        found = (item for item in self._values.items() if item[0] in text)
        unseen = (item for item in found if item[1].startswith("$") or not self.view.holds(item[1]))
        return {value: name for value, name in unseen if not self._secrets.is_public(value)}
