"""Plain-text tables, which read well on a terminal and through grep alike."""

from collections.abc import Collection, Iterable, Sequence

from rich.cells import cell_len

from ...core.text import one_line, printable


def table(
    head: Sequence[str], rows: Iterable[Sequence[str]], optional: Collection[str] = ()
) -> str:
    """Rows as aligned text. An `optional` column is left out if all of its cells are empty."""
    columns = [
        _padded(column)
        for column in zip(head, *rows, strict=True)
        if column[0] not in optional or any(column[1:])
    ]
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _padded(column: Sequence[str]) -> list[str]:
    """A column's cells at one width. Most repeat, so each different one is worked on once."""
    shown = {cell: printable(one_line(cell, 200)) for cell in set(column)}
    widths = {text: len(text) if text.isascii() else cell_len(text) for text in shown.values()}
    width = max(widths.values())
    padded = {cell: text + " " * (width - widths[text]) for cell, text in shown.items()}
    return [padded[cell] for cell in column]


def short_time(at: str) -> str:
    return at[:16].replace("T", " ")


def user_text(user: str | None, login: str | None) -> str:
    """A user's name, with the archive's login if that differs, since only the login is proved."""
    return (user or "") if user == login else f"{user} as {login}"
