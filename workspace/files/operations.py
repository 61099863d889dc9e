"""Reading and changing files on a model's behalf, and refusing a change that drops text unawares.

Paths arrive resolved and permitted. A refusal is a `SaysoError` written for the model, and trouble
with the disk is an `OSError`.

A model often writes only the part of a file that it changed, perhaps with a comment in the place of
the rest. That comment can say anything in any language, so its words are never read. What counts is
how much is gone, and whether a comment stands where it was.
"""

import io
import os
from collections.abc import Awaitable, Callable, Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from typing import Final, TextIO

from anyio.to_thread import run_sync
from msgspec import Struct

from ...core.line_numbers import numbered
from ...core.text import one_line, size_text
from ...events import SaysoError
from ...patterns import regex
from ...textfile import Document, open_text, plain, regular
from ...tree import Stamp, stamp_of
from ..whole import write_whole
from . import notebook
from .outline import functions
from .substitute import substitute

MAX_FILE_BYTES: Final = 20_000_000
"""A file over this size can be read in parts, but is neither searched nor edited."""
_MAX_NOTEBOOK_BYTES: Final = 100_000_000
PAGE_NOTE: Final = regex(r"(?m)^\[.* Read on with offset=\d+\.\]\Z")
"""Ends a page that stops short of the end of its file."""
_DOTS: Final = r"(?:\.{3,}|\. \. \.|[…⋯⋮]+)"
_AFTER_HASH_IN_CODE: Final = r"[!\[]|(?:include|define|undef|pragma|ifn?def|if|else|endif)\b|.*\{$"
_COMMENT_SIGN: Final = (
    rf"(?:#(?!{_AFTER_HASH_IN_CODE})|(?<!:)//"
    r"""|\{?/\*|<!--|<%[-#]|\(\*|\{[-#]|-- |;|%|"{3}(?=.)|'{3}(?=.))"""
)
_WORDS: Final = rf"(?=.*[^!-~])(?:{_DOTS} ?)?[\w' ,-]+{_DOTS}?"
_IN_BRACKETS: Final = rf"[_*]*[(\[<\uff08【](?:{_DOTS}|{_WORDS})[)\]>\uff09】][_*]*"
"""Mere words. `[section]` and `[...items]` are code."""
_COMMENT: Final = regex(
    rf"(?:pass *|.*(?:[:{{]|{_DOTS}) *)?{_COMMENT_SIGN}.*"  # Alone, or as a whole body.
    r"|(?:[!']|REM|::) .*"
)
_ASIDE: Final = regex(rf"<!--.*|{_IN_BRACKETS}|{_DOTS}(?:[,;]| .*)?")
_IS_PROSE: Final = regex(r"(?i)\.(?:md|mdx|markdown|rst|adoc)$")
"""In these files the signs of a comment make headings and lists."""
_TRAILS_OFF: Final = regex(rf"^(?:pass)?\W*{_DOTS}|{_DOTS}\W*$")
_MAX_REMARK_WIDTH: Final = 200
_MIN_LINES_STOOD_FOR: Final = 3

# Below all of these, a shorter text is an ordinary rewrite.
_MANY_LINES: Final = 20
_MANY_CHARS: Final = 1_000
_MANY_FUNCTIONS: Final = 5


class ShownText(Struct, frozen=True):
    """What a read or a search gives the model."""

    text: str
    files: tuple[str, ...] = ()
    """The files that the text quotes."""


class SavedChange(Struct, frozen=True):
    """A file's text before and after a change, as a model would read it."""

    old: str
    new: str


class SaveHooks(Struct, frozen=True):
    """The callbacks that see a change to a file before it is saved."""

    review: Callable[[str, str], Awaitable[None]] | None = None
    """Called with the old and the new text. It raises to refuse the change."""
    editor: Callable[[Path, str], Awaitable[None]] | None = None
    """Called with the new text before sayso saves it. The editor may save it itself."""


_DIRECT: Final = SaveHooks()
_JUST_CHANGED: Final = "Nothing was saved, as the file has just changed. Read it again."
_NOTEBOOK_UNSEEN: Final = (
    "The notebook was not replaced, as you have not read all of its JSON. Use edit_file on a "
    'cell, or first read it with "raw": true.'
)
_HOW_TO_SHORTEN: Final = (
    "To keep the rest, use edit_file on only the lines that change. If it really should go, make "
    'this call again with "shorten": true, or remove it with edit_file and an empty `new`.'
)


async def read(
    path: Path,
    name: str,
    *,
    offset: int = 1,
    limit: int | None = None,
    budget: int = 50_000,
    unsaved: str | None = None,
    numbers: bool = False,
    raw: bool = False,
    shows: Callable[[str], bool] = lambda _: True,
) -> ShownText:
    """A page of a file, or of a folder's names: lines from `offset` on, in about `budget` bytes.

    A notebook is shown as its cells, with no `numbers`, unless it is asked for `raw`. Of a
    folder, only the names that `shows` accepts are listed.
    """

    def shown() -> ShownText:
        if unsaved is None and path.is_dir():
            names = _names(path, shows)
            return ShownText(_page(names, offset, limit, budget) or "The folder is empty.")
        opener = open_text if raw else open_shown
        with opener(path) if unsaved is None else io.StringIO(unsaved) as file:
            page = _page(file, offset, limit, budget, numbers and not notebook.is_notebook(path))
        return ShownText(page or "The file is empty.", (name,))

    return await run_sync(shown, abandon_on_cancel=True)


def open_shown(path: Path) -> TextIO:
    """Open a file to read it as a model is shown it, which for a notebook is as its cells."""
    if notebook.is_notebook(path) and regular(path).st_size <= _MAX_NOTEBOOK_BYTES:
        with open_text(path) as file:
            if notebook.is_readable(text := file.read()) and (cells := notebook.as_cells(text)):
                return io.StringIO(cells)
    return open_text(path)


async def edit(
    path: Path,
    old: str,
    new: str,
    *,
    everywhere: bool = False,
    shorten: bool = False,
    way: SaveHooks = _DIRECT,
) -> SavedChange:
    """Replace `old` with `new` in a file, whatever line ends and spacing the file uses.

    `shorten` says that whatever `new` leaves out is meant to go. So does an empty `new`.
    """
    if not old:
        raise SaysoError("`old` is empty. Give the text to replace, or use write_file.")
    if old == new:
        raise SaysoError("`old` and `new` are the same, so nothing would change.")

    def edited(file: Document) -> str:
        replace = notebook.edit if _is_notebook(path, file.text) else substitute
        text = replace(file.text, old, new, everywhere=everywhere)
        if new.strip() and not shorten:
            _refuse_placeholder(path, old, new)
            _refuse_loss(path, file.text, text)
        return text

    await run_sync(regular, path)
    return await _change(path, edited, way)


async def write(path: Path, content: str, way: SaveHooks = _DIRECT) -> None:
    """Create a file, or replace its text and keep its encoding and line ends."""
    await _change(path, lambda file: file.styled(content), way)


async def rewrite(
    path: Path, content: str, seen: str | None, way: SaveHooks = _DIRECT, *, shorten: bool = False
) -> SavedChange:
    """Replace a file's text for a model, unless the file differs from what the model has `seen`."""

    def rewritten(file: Document) -> str:
        text = file.shown
        if text not in ("", seen, plain(content)):
            _refuse_unseen(path, text, plain(content), seen)
        new = notebook.rewrite(text, plain(content)) if notebook.is_notebook(path) else content
        if not shorten:
            _refuse_placeholder(path, *_code_in(path, text, new))
            _refuse_loss(path, text, new)
        return file.styled(new)

    return await _change(path, rewritten, way)


async def append(path: Path, content: str, way: SaveHooks = _DIRECT) -> SavedChange:
    def appended(file: Document) -> str:
        text = file.text + file.styled(content)
        return notebook.rewrite(file.text, text) if notebook.is_notebook(path) else text

    return await _change(path, appended, way)


def legible(name: str) -> str:
    """A file name as text that can be shown, with U+FFFD for bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="replace")


def _names(folder: Path, shows: Callable[[str], bool]) -> TextIO:
    with os.scandir(folder) as entries:
        names = [e.name + "/" if e.is_dir(follow_symlinks=False) else e.name for e in entries]
    shown = sorted(map(legible, filter(shows, names)))
    return io.StringIO("".join(f"{entry}\n" for entry in shown))


def _page(file: TextIO, offset: int, limit: int | None, budget: int, numbers: bool = False) -> str:
    number = 1
    while number < offset and (piece := file.readline(budget)):
        number += piece.endswith("\n")
    lines: list[str] = []
    room = budget
    while line := file.readline(budget + 1):
        line = numbered(offset + len(lines), line) if numbers else line
        room -= len(line.encode())
        if room < 0 and not lines:
            start = line.encode()[:budget].decode(errors="ignore")
            return f"{start}\n[This long line is cut. Read on with offset={offset + 1}.]"
        if room < 0 or len(lines) == limit:
            return f"{''.join(lines)}[There is more. Read on with offset={offset + len(lines)}.]"
        lines.append(line)
    if offset > 1 and not lines:
        raise SaysoError(f"There is no line {offset}. Use a smaller offset.")
    return "".join(lines)


def _is_notebook(path: Path, text: str) -> bool:
    """A notebook that is already broken is edited as text, so that it can be mended."""
    return notebook.is_notebook(path) and notebook.is_readable(text)


def _code_in(path: Path, old: str, new: str) -> tuple[str, str]:
    """A file's old and new text, or of a notebook only what its cells hold."""
    return (notebook.code_of(old), notebook.code_of(new)) if _is_notebook(path, old) else (old, new)


def _refuse_unseen(path: Path, old: str, new: str, seen: str | None) -> None:
    """Refuse to replace what differs from `seen`, unless only the cells that were shown change."""
    if not (_is_notebook(path, old) and seen == plain(notebook.as_cells(old))):
        why = "You have not read all of it" if seen is None else "It changed after you read it"
        raise SaysoError(
            f"The file was not replaced. {why}. Read it again first, or use edit_file."
        )
    if not notebook.keeps_all_unshown(old, new):
        raise SaysoError(_NOTEBOOK_UNSEEN)


def _refuse_placeholder(path: Path, old: str, new: str) -> None:
    if line := find_placeholder(path.name, old, new):
        raise SaysoError(
            f"Nothing was saved: `{one_line(line)}` looks like a placeholder, and the text that it "
            f"stands for would be lost. {_HOW_TO_SHORTEN}"
        )


def _refuse_loss(path: Path, old: str, new: str) -> None:
    if any(drops_most(path.name, *texts) for texts in {(old, new), _code_in(path, old, new)}):
        raise SaysoError(f"Nothing was saved: most of the file would be lost. {_HOW_TO_SHORTEN}")


async def _change(path: Path, change: Callable[[Document], str], way: SaveHooks) -> SavedChange:
    def changed() -> tuple[Document, Document, bytes]:
        file = _load(path)
        text = change(file)
        return file, Document(text, file.encoding), file.encode(text)

    def at_once() -> SavedChange:
        stamp, (old, new, data) = stamp_of(path), changed()
        _save(path, stamp, data)
        return SavedChange(old.shown, new.shown)

    if way == _DIRECT:
        return await run_sync(at_once)
    old, new, data = await run_sync(changed)
    if way.review:
        await way.review(old.shown, new.shown)
        if await run_sync(_load, path) != old:
            raise SaysoError(_JUST_CHANGED)
    if way.editor and "\ufffd" not in old.shown:
        await way.editor(path, new.shown)
    # An editor may not save, or may lose a BOM or line ends. If it has reformatted, that stays.
    stamp, now = stamp_of(path), await run_sync(_load, path)
    if now.shown.rstrip("\n") in (old.shown.rstrip("\n"), new.shown.rstrip("\n")):
        await run_sync(_save, path, stamp, data)
    return SavedChange(old.shown, new.shown)


def _load(path: Path) -> Document:
    if not path.exists():
        return Document()
    if regular(path).st_size > MAX_FILE_BYTES:
        raise SaysoError(f"A file over {size_text(MAX_FILE_BYTES)} cannot be edited.")
    # A rename would replace a read-only file without complaint.
    if not os.access(path, os.W_OK):
        raise SaysoError("The file is read-only.")
    return Document.load(path)


def _save(path: Path, read: Stamp | None, data: bytes) -> None:
    def confirm() -> None:
        if stamp_of(path) != read:
            raise SaysoError(_JUST_CHANGED)

    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, io.BytesIO(data), confirm=confirm)


def drops_most(name: str, old: str, new: str) -> bool:
    """Whether less than half is left of a file that is not small."""
    before, after = ([line for line in _lines(text) if line] for text in (old, new))
    size, left = sum(map(len, before)), sum(map(len, after))
    lost_lines = len(before) - len(after)
    if 2 * left < size and (lost_lines >= _MANY_LINES or size - left >= _MANY_CHARS):
        return True
    if lost_lines < _MANY_FUNCTIONS:
        return False
    defined, kept = len(functions(name, old)), len(functions(name, new))
    return 2 * kept < defined and defined - kept >= _MANY_FUNCTIONS


def find_placeholder(name: str, old: str, new: str) -> str | None:
    """The first new remark that stands where code has gone missing, if there is one."""
    gaps = list(_gaps(name, _lines(old), _lines(new)))
    if sum(missing for _, missing in gaps) >= _MIN_LINES_STOOD_FOR:
        return gaps[0][0]
    return next((remark for remark, _ in gaps if _TRAILS_OFF.search(remark)), None)


def _gaps(name: str, before: list[str], after: list[str]) -> Iterator[tuple[str, int]]:
    """Each remark that has taken the place of code, with the number of lines that are missing."""
    remarks = {line for line in set(after) if _is_remark(name, line)}
    fresh = remarks.difference(before)
    if not fresh:
        return
    # Blank lines would match each other, and part a remark from the code that it replaced.
    old, new = list(filter(None, before)), list(filter(None, after))
    detached = {line for line, following in pairwise(after) if not following}
    for _, i, j, m, n in SequenceMatcher(None, old, new).get_opcodes():
        commented_out = {_bare(line) for line in new[m:n] if line in fresh}
        lost = sum(not (_is_remark(name, x) or _bare(x) in commented_out) for x in old[i:j])
        added = sum(line not in remarks for line in new[m:n])
        for line in (line for line in new[m:n] if line in fresh):
            heads_no_code = line in detached or line == new[n - 1]
            if lost > added and (_TRAILS_OFF.search(line) or (heads_no_code and lost > 2 * added)):
                yield line, lost - added
                break


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines()]


def _is_remark(name: str, line: str) -> bool:
    forms = (_ASIDE,) if _IS_PROSE.search(name) else (_ASIDE, _COMMENT)
    return len(line) <= _MAX_REMARK_WIDTH and any(form.fullmatch(line) for form in forms)


def _bare(line: str) -> str:
    """A line without the signs that would comment it out."""
    return line.strip("#/*<!->;% \t")
