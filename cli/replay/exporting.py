"""Taking a session elsewhere."""

import sys
from typing import Annotated, Literal

import typer

from ...events import SaysoError
from .options import Id, logs

_Format = Annotated[
    Literal["jsonl", "html", "md"], typer.Option(case_sensitive=False, help="The format.")
]
_NoContent = Annotated[
    bool, typer.Option("--no-content", help="Leave out prompts, replies, paths and diffs.")
]


def export(name: Id, format: _Format = "jsonl", no_content: _NoContent = False) -> None:
    """Print a session as JSON lines, as one HTML page, or as Markdown."""
    from ...store.jsonl import to_line
    from ...tools.replay.document import exported_rows, read_document

    [log] = logs(name)
    if format == "jsonl":
        for row in exported_rows(log, content=not no_content):
            _write(f"{to_line(row)}\n")
        return

    from ...tools.replay.html import html_page
    from ...tools.replay.markdown import markdown_text

    document = read_document(log, content=not no_content)
    _write(html_page(document) if format == "html" else markdown_text(document))
    if not document.verification.ok:
        problem = document.verification.problem
        raise SaysoError(f"The log does not verify, and the export says so. {problem}")


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the locale.
