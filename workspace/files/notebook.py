"""Changing a Jupyter notebook so that it stays one. No I/O.

A notebook is JSON, but a model thinks of a cell as the code in it. So an edit is made in the cells'
sources, and only the sources that change are written again: every other byte stays.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec
from msgspec import Struct

from ...core.text import clip
from ...events import SaysoError
from ...patterns import regex
from .substitute import occurs, substitute

# Small models put real line breaks in their strings, which only this decoder can forgive.
_LENIENT: Final = json.JSONDecoder(strict=False)
_BETWEEN_VALUES: Final = regex(r"[\s,:]*")
_LINE: Final = regex(r"[^\n]*\n|[^\n]+")
_INDENT: Final = regex(r"\r?\n([ \t]*)")
_CELL_BREAK: Final = "\n\0\n"
_AT_CELL_BREAK: Final = regex(r"\n?\0\n")
"""An edit that removes a cell's last line takes the line end with it."""
_OWN_ESCAPES: Final = regex(r"'[^'\n]*'|\$[^$\n]*\$")
"""A string or a formula, in which a backslash is the cell's own."""
_JSON_ESCAPE: Final = regex(r'\\[n"]')
_COLOUR: Final = regex(r"\x1b\[[\d;]*m")
_EMBEDDED: Final = regex(r"(?<=;base64,)[A-Za-z0-9+/=]{200,}")
_OUTPUT_BYTES: Final = 2_000

_NOTEBOOK_FIELDS: Final = {"metadata": dict, "nbformat": int, "nbformat_minor": int}
_TEXT_FIELDS: Final = {"metadata": dict}
_CELL_FIELDS: Final[dict[str, dict[str, Any]]] = {
    "code": {"metadata": dict, "outputs": list, "execution_count": int | None},
    "markdown": _TEXT_FIELDS,
    "raw": _TEXT_FIELDS,
}


class _Cell(Struct):
    cell_type: str
    source: str | list[str]


class _Notebook(Struct):
    cells: list[_Cell]


class _CellOutput(Struct):
    text: str | list[str] = ""
    data: dict[str, Any] = {}
    ename: str = ""
    evalue: str = ""


class _Span(NamedTuple):
    """A JSON value, and where it stands in a text."""

    value: Any
    start: int
    end: int


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


def is_readable(text: str) -> bool:
    """Whether a text is JSON, with cells that have sources."""
    try:
        msgspec.convert(json.loads(text), _Notebook)
    except (ValueError, RecursionError):
        return False
    return True


def code_of(text: str) -> str:
    """The sources of a readable notebook's cells, as one text."""
    return _CELL_BREAK.join("".join(source.value) for source in _sources(text))


def as_cells(text: str) -> str:
    """A readable notebook as a model is shown it: sources and text outputs, and no images."""
    parts: list[str] = []
    for number, cell in enumerate(json.loads(text)["cells"], 1):
        source = _EMBEDDED.sub("[left out]", "".join(cell["source"]))
        parts += f"[Cell {number}: {cell['cell_type']}]", source.removesuffix("\n")
        with suppress(msgspec.ValidationError):
            outputs = msgspec.convert(cell.get("outputs", []), list[_CellOutput])
            if shown := "\n".join(filter(None, map(_output_text, outputs))):
                parts += "[Output]", _whole_lines(clip(shown, _OUTPUT_BYTES), shown)
    return "".join(f"{part}\n" for part in parts).encode(errors="replace").decode()


def _output_text(output: _CellOutput) -> str:
    if output.ename:
        return f"{output.ename}: {output.evalue}"
    if images := [kind for kind in output.data if kind.startswith("image/")]:
        return f"[{images[0]} left out]"
    text = msgspec.convert(output.data.get("text/plain", output.text), str | list[str])
    return _COLOUR.sub("", "".join(text)).rstrip("\n")


def _whole_lines(clipped: str, text: str) -> str:
    """A clipped text less the lines that were cut in two, where a secret would not be known."""
    whole = set(text.split("\n"))
    return "\n".join(x for x in clipped.split("\n") if x in whole or x.startswith("[... "))


def edit(text: str, old: str, new: str, *, everywhere: bool) -> str:
    """Replace `old` in a readable notebook: in a cell's source, or else in the JSON itself."""
    if _JSON_ESCAPE.search(_OWN_ESCAPES.sub("", new)):  # The model may be writing JSON.
        with suppress(SaysoError):
            if is_readable(edited := substitute(text, old, new, everywhere=everywhere)):
                return rewrite(text, edited)
    if not occurs(code := code_of(text), old):
        return rewrite(text, substitute(text, old, new, everywhere=everywhere))
    edited = substitute(code, old, new, everywhere=everywhere)
    return _with_sources(text, _AT_CELL_BREAK.split(edited))


def rewrite(old: str, new: str) -> str:
    """The text to save when a notebook is to become `new`. SaysoError if that is no notebook."""
    try:
        cells = msgspec.convert(_LENIENT.decode(new), _Notebook).cells
        sources = ["".join(cell.source) for cell in cells]
        new = _with_sources(new, sources)
        faults = list(_faults(json.loads(new)))
    except (ValueError, RecursionError) as error:
        raise _invalid(str(error)) from None
    excused: set[str] = set()
    if is_readable(old):
        if _without_sources(old) == _without_sources(new) and code_of(old) != code_of(new):
            return _with_sources(old, sources)
        excused = set(_faults(json.loads(old)))
    if fault := next((fault for fault in faults if fault not in excused), None):
        raise _invalid(fault)
    return new


def keeps_all_unshown(old: str, new: str) -> bool:
    """Whether `new` keeps all of a readable notebook that its cells, as shown, leave out."""
    is_alike = _without_sources(old) == _without_sources(rewrite(old, new))
    return is_alike and not _EMBEDDED.search(code_of(old))


def _invalid(why: str) -> SaysoError:
    return SaysoError(
        f"Nothing was saved, as the file would not be a valid notebook: {why}. "
        "To change a cell, use edit_file with `old` and `new` as plain code."
    )


def _faults(notebook: dict[str, Any]) -> Iterator[str]:
    """What a readable notebook lacks of the fields that the format requires."""
    parts: list[tuple[str, dict[str, Any], dict[str, Any]]] = [("it", notebook, _NOTEBOOK_FIELDS)]
    for cell in notebook["cells"]:
        if (kind := cell["cell_type"]) in _CELL_FIELDS:
            parts.append((f"a {kind} cell", cell, _CELL_FIELDS[kind]))
        else:
            yield f"`{kind}` is no type of cell"
    for subject, given, required in parts:
        for name, expected in required.items():
            if name not in given or not isinstance(given[name], expected):
                yield f"{subject} has no valid `{name}`"


def _without_sources(text: str) -> dict[str, Any]:
    notebook = json.loads(text)
    return notebook | {"cells": [cell | {"source": None} for cell in notebook["cells"]]}


def _with_sources(text: str, sources: Sequence[str]) -> str:
    """A notebook with these sources in its cells. An unchanged, valid one keeps its bytes."""
    for span, source in reversed(list(zip(_sources(text), sources, strict=True))):
        if "".join(span.value) != source or not _is_json(text[span.start : span.end]):
            text = text[: span.start] + _spelled(source, span, text) + text[span.end :]
    return text


def _spelled(source: str, old: _Span, text: str) -> str:
    """A source as JSON, in the form and layout of the one that it replaces."""
    escapes = text.isascii() and "\\u" in text
    if isinstance(old.value, str):
        return json.dumps(source, ensure_ascii=escapes)
    written = ((item.value, text[item.start : item.end]) for item in _children(text, old.start))
    known = {line: spelling for line, spelling in written if _is_json(spelling)}
    lines = [known.get(x) or json.dumps(x, ensure_ascii=escapes) for x in _LINE.findall(source)]
    outer, inner = _layout(text, old)
    return f"[{inner}{(',' + (inner or ' ')).join(lines)}{outer}]" if lines else "[]"


def _layout(text: str, array: _Span) -> tuple[str, str]:
    """The blanks before an array's closing bracket, and before each of its items."""
    inside = text[array.start + 1 : array.end - 1]
    if inside.strip():
        return inside.removeprefix(inside.rstrip()), inside.removesuffix(inside.lstrip())
    if not (indents := list(_INDENT.finditer(text, 0, array.start))):
        return "", ""
    own, step = indents[-1][0], indents[0][1]
    return own, own + step


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _sources(text: str) -> list[_Span]:
    cells = _member(text, text.index("{"), "cells")
    return [_member(text, cell.start, "source") for cell in _children(text, cells.start)]


def _member(text: str, start: int, name: str) -> _Span:
    children = list(_children(text, start))
    return dict(zip((key.value for key in children[::2]), children[1::2], strict=True))[name]


def _children(text: str, start: int) -> Iterator[_Span]:
    """The items of the array that opens at `start`, or an object's keys and values in turn."""
    at = start + 1
    while (gap := _BETWEEN_VALUES.match(text, at)) and text[gap.end()] not in "]}":
        value, at = _LENIENT.raw_decode(text, gap.end())
        yield _Span(value, gap.end(), at)
