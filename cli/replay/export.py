"""Taking a session elsewhere."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ...events import SaysoError
from .options import From, Id, source

if TYPE_CHECKING:
    from ...tools.replay.logs import Log

_Format = Annotated[
    Literal["jsonl", "html", "md"], typer.Option(case_sensitive=False, help="The format.")
]
_NoContent = Annotated[
    bool, typer.Option("--no-content", help="Leave out prompts, replies, paths and diffs.")
]


def export(
    name: Id, format: _Format = "jsonl", no_content: _NoContent = False, dsn: From = None
) -> None:
    """Print a session as JSON lines, as one HTML page, or as Markdown."""
    with source(dsn) as reader:
        [log] = reader.logs(name)
        _export(log, format, content=not no_content)


def _export(log: "Log", format: str, *, content: bool) -> None:
    from ...store.jsonl import to_line
    from ...tools.replay.document import exported_rows, read_document

    if format == "jsonl":
        for row in exported_rows(log, content=content):
            _write(f"{to_line(row)}\n")
        return

    from ...tools.replay.html import html_page
    from ...tools.replay.markdown import markdown_text

    document = read_document(log, content=content)
    _write(html_page(document) if format == "html" else markdown_text(document))
    if not document.verification.ok:
        problem = document.verification.problem
        raise SaysoError(f"The log does not verify, and the export says so. {problem}")


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the locale.
