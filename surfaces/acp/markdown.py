"""Editors render text as Markdown. These forms keep it literal, whatever it holds."""

import re
from typing import Final

from ...core.text import backticks, fenced, printable
from ...wire.content import AgentChunk, Output, Text

_FENCE: Final = re.compile(r"`{3,}(?=[^`]*$)|~{3,}")
_UNFINISHED: Final = re.compile(r"(!|<\w*\s*)\Z")
# A tag loads something only through an attribute or a style sheet. `Vec<T>` has neither.
_LOADING_TAG: Final = re.compile(r"<(?=[a-z][\w-]*[\s/]|style|script)", re.IGNORECASE)


def span(text: str) -> str:
    text = printable(text).replace("\n", "\\n")
    ticks = backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def output(text: str, language: str = "text") -> Output:
    return Output(Text(fenced(printable(text), language)))


def notice(text: str) -> AgentChunk:
    """Quoted spans, which wrap as a fence does not, and cannot close one that a model left open."""
    lines = (f"> {span(line)}" for line in printable(text).split("\n") if line.strip())
    return AgentChunk(Text("\n\n{}\n\n".format("  \n".join(lines))))


def report(text: str) -> AgentChunk:
    """A command's response, which keeps its columns if it has several lines."""
    return AgentChunk(Text(f"{fenced(printable(text))}\n\n")) if "\n" in text else notice(text)


class Defuser:
    """Passes a model's Markdown on, piece by piece, without what would make an editor load a URL.

    Only a fence at the margin is trusted to be code. In doubt, it would rather spoil some code.
    """

    def __init__(self) -> None:
        self._fence = ""
        self._line = ""
        self._held = ""

    def feed(self, text: str) -> str:
        text = self._held + text
        self._held = match[0] if (match := _UNFINISHED.search(text[-20:])) else ""
        return "".join(map(self._piece, text.removesuffix(self._held).splitlines(keepends=True)))

    def finish(self) -> str:
        """What was held back, and the end of a fence that the message left open."""
        rest = self._piece(self._held) + self._piece("\n" * bool(self._fence)) + self._fence
        self._fence = self._line = self._held = ""
        return rest

    def _piece(self, piece: str) -> str:
        shown = piece
        if not self._fence:
            shown = _LOADING_TAG.sub("&lt;", piece.replace("![", "!\\["))
            if not self._line.strip():
                shown = re.sub(r"^(\s*)<", r"\1&lt;", shown)  # In a block of HTML, a fence is none.
        self._line += piece
        if piece.endswith("\n"):
            if not self._fence:
                self._fence = match[0] if (match := _FENCE.match(self._line)) else ""
            elif self._line.lstrip().startswith(self._fence):
                self._fence = ""
            self._line = ""
        return shown
