"""Telling an answer to sayso from all else that a terminal sends, which is the program's."""

import re
from typing import Final, Literal, TypeAlias

CardKey: TypeAlias = Literal["yes", "no", "more"]

PAUSE_S: Final = 0.6
"""How long the keys must have rested, with a question in sight, before one can answer it."""

_LETTERS: Final[dict[int, CardKey]] = {ord("y"): "yes", ord("n"): "no", ord("o"): "more"}
# Ctrl is 5 in the kitty protocol and in xterm's, and the others add Caps Lock and Num Lock.
_WITH_CTRL: Final = re.compile(
    rb"\x1b\[(\d{1,3})(?::\d*)*;(?:5|69|133|197)(?::1)?u|\x1b\[27;5;(\d{1,3})~"
)
_NO_KEY_PRESS: Final = re.compile(
    rb"""\x1b\[ (?: [IO]                   # The focus has moved.
                  | [?>][\d;]*\$?[a-z]     # A reply to a query.
                  | [\d;]+[Rnt]
                  | <[\d;]+[Mm]            # The mouse.
                  | [\d:]+;\d+:3[u~A-Z]    # A key has come up.
                  | 574[45]\d[\d;:]*u )    # Shift, Ctrl or the like has gone down.
      | \x1b[]P_][^\a\x1b]*(?:\a|\x1b\\)
    """,
    re.VERBOSE,
)
_PASTE_START: Final = b"\x1b[200~"
_PASTE_END: Final = b"\x1b[201~"


class KeyReader:
    """Follows the input. Only a key that comes alone, after a pause and in no paste, is sayso's."""

    def __init__(self) -> None:
        self._rested_since = 0.0
        self._is_pasting = False
        self._tail = b""

    def restart_pause(self, now: float) -> None:
        self._rested_since = now

    def read(self, data: bytes, now: float) -> tuple[CardKey | None, bytes]:
        """The key for a question that the input is, if any, and the input without key presses."""
        was_pasting, seen = self._is_pasting, self._tail + data
        start, end = seen.rfind(_PASTE_START), seen.rfind(_PASTE_END)
        self._is_pasting = was_pasting if start == end else start > end
        self._tail = seen[1 - len(_PASTE_END) :]
        reports = b"".join(_NO_KEY_PRESS.findall(data))
        if not (pressed := _NO_KEY_PRESS.sub(b"", data)):
            return None, reports
        has_rested, self._rested_since = now - self._rested_since >= PAUSE_S, now
        return _card_key(pressed) if has_rested and not was_pasting else None, reports


def _card_key(pressed: bytes) -> CardKey | None:
    if len(pressed) == 1 and pressed < b" ":
        return _LETTERS.get(pressed[0] + ord("a") - 1)
    found = _WITH_CTRL.fullmatch(pressed)
    return _LETTERS.get(int(found[1] or found[2])) if found else None
