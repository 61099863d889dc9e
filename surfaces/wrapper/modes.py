"""Following a program's output, to cut in between its sequences and to clean up after it."""

import re
from typing import Final

_UNFINISHED: Final = re.compile(
    rb"""(?: \x1b(?: \[[0-?]*[ -/]* | [ -/]* | []PX^_][^\a\x1b]*\x1b? )
           | [\xc2-\xdf] | [\xe0-\xef][\x80-\xbf]? | [\xf0-\xf4][\x80-\xbf]{0,2} )\Z""",
    re.VERBOSE,
)
_MAX_UNFINISHED: Final = 1 << 20
_SWITCH: Final = re.compile(rb"\x1b\[(?:\?([\d;]{1,99})([hl])|([<>])(\d{0,4})u)")
_CLIPBOARD_READ: Final = re.compile(
    rb"\x1b\](?:0*52;[^;\a\x1b]*;\?|0*5522;)[^\a\x1b]*(?:\a|\x1b\\)"
)
QUERY: Final = re.compile(
    rb"\x1b\[(?:[>=]?0?c|\??6n|\?u|>0?q|\?\d+\$p)|\x1b\]1[01];\?(?:\a|\x1b\\)"
)
"""What a program asks its terminal, and waits only so long to hear."""

_ALTERNATE_SCREENS: Final = frozenset({47, 1047, 1049})
_ON_AT_FIRST: Final = frozenset({7, 25})
"""Wrapping and the cursor."""
_CURSOR: Final = 25
# No margins, no colours, the usual cursor, and plain keys.
_PLAIN: Final = b"\x1b7\x1b[r\x1b8\x1b[0m\x1b[0 q\x1b[>4m\x1b>"


class TerminalModes:
    """What a program has switched in the terminal."""

    def __init__(self) -> None:
        self._switched = set[int]()
        self._keyboards = {False: 0, True: 0}
        """The keyboard modes that it has pushed, on the main screen and on the alternate one."""
        self._rest = b""

    @property
    def is_alternate(self) -> bool:
        return not self._switched.isdisjoint(_ALTERNATE_SCREENS)

    @property
    def cursor(self) -> bytes:
        """What shows or hides the cursor, as the program has it."""
        return b"\x1b[?25l" if _CURSOR in self._switched else b"\x1b[?25h"

    def whole(self, data: bytes) -> bytes:
        """The output up to its last whole sequence, less any request for the clipboard's text."""
        data, self._rest = self._rest + data, b""
        if (cut := _UNFINISHED.search(data)) and len(cut[0]) < _MAX_UNFINISHED:
            data, self._rest = data[: cut.start()], cut[0]
        return _CLIPBOARD_READ.sub(b"\x18", data)

    def follow(self, output: bytes) -> None:
        for modes, how, stack, count in _SWITCH.findall(output):
            for mode in (int(each) for each in modes.split(b";") if each):
                is_switched = (how == b"h") != (mode in _ON_AT_FIRST)
                (self._switched.add if is_switched else self._switched.discard)(mode)
            if stack:
                depth = self._keyboards[self.is_alternate]
                depth += 1 if stack == b">" else -int(count or 1)
                self._keyboards[self.is_alternate] = max(depth, 0)

    def undoing(self) -> bytes:
        """What puts the terminal back as a shell expects it."""
        pops = {screen: b"\x1b[<u" * depth for screen, depth in self._keyboards.items()}
        resets = (
            b"\x1b[?%d%b" % (mode, b"h" if mode in _ON_AT_FIRST else b"l")
            for mode in sorted(self._switched)
        )
        return b"".join([pops[True] if self.is_alternate else b"", *resets, pops[False], _PLAIN])
