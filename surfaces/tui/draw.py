"""Untrusted text as something to draw. Nothing here is read as markup, and nothing is a link."""

import re
from collections.abc import Iterator
from typing import Final

from markdown_it import MarkdownIt
from rich.cells import chop_cells
from rich.console import Console
from rich.markdown import Markdown
from rich.text import Text
from rich.theme import Theme
from textual.content import Content

from ...core.text import clip, printable

_MAX_SHOWN_BYTES: Final = 20_000
"""How much of a prompt, a tool's output or a diff is shown. The log has the rest."""
_MAX_MARKDOWN_CHARS: Final = 50_000
_MAX_REPLY_BYTES: Final = 200_000

# With HTML off, `List<int>` is text. Rich's own parser would drop it.
_PARSER: Final = MarkdownIt("js-default")
_CONSOLE: Final = Console(
    theme=Theme(
        {
            "markdown.code": "#8fd0e8",
            "markdown.block_quote": "italic #9aa3b2",
            "markdown.link": "underline",
            "markdown.link_url": "#7aa2f7",
            **{f"markdown.h{level}": "bold #7aa2f7" for level in range(1, 7)},
        }
    )
)
_DIFF_STYLES: Final = {"+": "$text-success", "-": "$text-error", "@": "$text-primary"}
_PIECE: Final = re.compile(r"([^\r\n]{0,4096}\r?)(\n|\Z)?")


def plain(text: str, style: str = "") -> Content:
    return Content.styled(printable(text).expandtabs(4), style)


def excerpt(text: str, style: str = "") -> Content:
    return plain(clip(text, _MAX_SHOWN_BYTES).strip("\r\n"), style)


def diff(text: str) -> Content:
    return Content("\n").join(
        plain(
            line, "$text-muted" if line[:4] in ("--- ", "+++ ") else _DIFF_STYLES.get(line[:1], "")
        )
        for line in excerpt(text).plain.split("\n")
    )


def markdown(source: str, width: int) -> Content:
    if len(source) > _MAX_MARKDOWN_CHARS:
        return plain(clip(source, _MAX_REPLY_BYTES))
    document = Markdown("", code_theme="github-dark", hyperlinks=False)
    document.parsed = _PARSER.parse(printable(source))
    for block in document.parsed:
        for token in block.children or ():
            for part in (token, *(token.children or ())):
                part.content = printable(part.content)  # An entity can spell a control character.
    text = Text()
    for segment in _CONSOLE.render(document, _CONSOLE.options.update_width(max(width, 8))):
        text.append(segment.text, segment.style)
    text.rstrip()
    content = Content.from_rich_text(text)
    return content[len(content) - len(content.plain.lstrip("\n")) :]


def rows(text: str, width: int) -> Iterator[str]:
    """Break text at the width, keeping every character. Each step is quick, whatever the size."""
    begun = ""
    for piece in _PIECE.finditer(text):
        ends_line = piece[2] is not None
        line = begun + printable(piece[0]).removesuffix("\n").expandtabs(4)
        *full, begun = chop_cells(line, max(width, 2)) or [""]
        yield from full
        if ends_line:
            yield begun
            begun = ""
        if piece.end() == len(text):
            return
