"""Keeping text harmless in an editor, which renders it as Markdown and may load its URLs."""

import re
from typing import Final

from ...core.text import backticks, fenced, printable
from ...wire.content import AgentChunk, TextContent, ToolOutputBlock

_FENCE: Final = re.compile(r" {0,3}(`{3,}(?=[^`]*$)|~{3,})")
_UNFINISHED: Final = re.compile(r"(!|<\w*\s*)\Z")
# A tag loads something only through an attribute or a style sheet. `Vec<T>` has neither.
_LOADING_TAG: Final = re.compile(r"<(?=[a-z][\w-]*[\s/]|style|script)", re.IGNORECASE)


def span(text: str) -> str:
    """Text as one inline code span."""
    text = printable(text).replace("\n", "\\n")
    ticks = backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"{ticks}{text}{ticks}"


def output(text: str, language: str = "text") -> ToolOutputBlock:
    return ToolOutputBlock(TextContent(fenced(printable(text), language)))


def notice(text: str) -> AgentChunk:
    """A notice as quoted code spans, which wrap, and cannot close a model's open fence."""
    lines = (f"> {span(line)}" for line in printable(text).split("\n") if line.strip())
    return AgentChunk(TextContent("\n\n{}\n\n".format("  \n".join(lines))))


def report(text: str) -> AgentChunk:
    """A command's response, which keeps its columns if it has several lines."""
    if "\n" not in text:
        return notice(text)
    return AgentChunk(TextContent(f"\n\n{fenced(printable(text))}\n\n"))


class Defuser:
    """Passes Markdown on, piece by piece, without what would make an editor load a URL.

    Code is left alone, so this must never think that a fence is open when the editor does not.
    It trusts only one at the margin: an indented one may end with its list item. If that happens,
    there is no telling whether the next fence opens or closes, and none is trusted any more.
    """

    def __init__(self) -> None:
        self._fence = ""
        """The code fence that is open, with its indent."""
        self._is_lost = False
        self._line = self._held = ""
        self._is_speaking = False
        self._lead = ""
        """The Markdown that takes the text up again after a pause."""

    def feed(self, text: str) -> str:
        text, self._lead, self._is_speaking = self._lead + self._held + text, "", True
        self._held = match[0] if (match := _UNFINISHED.search(text[-20:])) else ""
        return "".join(map(self._piece, text.removesuffix(self._held).splitlines(keepends=True)))

    def pause(self) -> str:
        """Give what was held back, and close any open fence, which the next piece opens again."""
        if not self._is_speaking:
            return ""
        rest, is_mid_line = self._piece(self._held), bool(self._line)
        self._end_line()
        self._lead = "\n\n"
        if self._fence:
            rest += f"\n{self._fence}\n" if is_mid_line else f"{self._fence}\n"
            self._lead += f"{self._fence}\n"
        self._fence, self._held, self._is_speaking = "", "", False
        return rest

    def finish(self) -> str:
        """End the message. The next one starts a paragraph."""
        rest = self.pause()
        self._lead = self._lead[:2]
        return rest

    def _piece(self, piece: str) -> str:
        shown = piece
        if not self._fence.startswith(("`", "~")):
            shown = _LOADING_TAG.sub("&lt;", piece.replace("![", "!\\["))
            if not self._line.strip():
                shown = re.sub(r"^(\s*)<", r"\1&lt;", shown)  # In a block of HTML, a fence is none.
        self._line += piece
        if piece.endswith("\n"):
            self._end_line()
        return shown

    def _end_line(self) -> None:
        line, fence, self._line = self._line.rstrip(" \t\n"), self._fence, ""
        if not fence:
            self._fence = found[0] if (found := _FENCE.match(line)) and not self._is_lost else ""
        elif not (indent := fence.rstrip("`~")):
            if _FENCE.fullmatch(line) and line.lstrip().startswith(fence):
                self._fence = ""
        elif line == fence:
            self._fence = ""
        elif line and (not line.startswith(indent) or _FENCE.match(line.lstrip())):
            self._fence, self._is_lost = "", True


def defused(text: str) -> str:
    """A whole text, without the Markdown that would make an editor load a URL."""
    defuser = Defuser()
    return defuser.feed(printable(text)) + defuser.finish()
