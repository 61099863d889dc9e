"""Plain-text tables, which read well on a terminal and through grep alike."""

from collections.abc import Iterable, Sequence

from ...core.text import one_line, printable


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, *([printable(one_line(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def short_time(at: str) -> str:
    return at[:16].replace("T", " ")
