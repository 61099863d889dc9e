"""Finding what an adviser asks to see: lines, a file, a definition, or else a search's hits."""

from collections.abc import Iterator
from heapq import nlargest
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Final

from ...core.handoff.brief import Excerpt
from ...patterns import regex
from ...workspace.files.outline import language_of, outline
from .evidence import gather
from .project import Project

_LINES: Final = regex(r"(.+?):L?(\d{1,9})(?: *[-\u2013] *L?(\d{1,9}))?")
_NAME: Final = regex(r"(?:(\S+?)(?:::|[:# ]))??(?:[\w$]+\.)*?(?:([\w$]+)\.)?([\w$]+)(?:\(\))?")
"""A name, perhaps after its file and its type."""
_PATH: Final = regex(r"\S*/\S*|\S*\.\w+")
_WORD: Final = regex(r"[^\W_]+")
_AROUND: Final = 15
_MAX_FOUND: Final = 3


def look_up(project: Project, ask: str, room: int) -> Iterator[Excerpt]:
    """The code that answers an ask, as it stands in the files, within `room` bytes."""
    for path, first, last in _places(project, ask, room)[:_MAX_FOUND]:
        lines = project.text(path).removesuffix("\n").split("\n")
        wanted = lines[first - 1 : last]
        sizes = [*takewhile(room.__ge__, accumulate(len(line.encode()) + 1 for line in wanted))]
        if (text := "\n".join(wanted[: len(sizes)])).strip():
            room, end = room - sizes[-1], first + len(sizes) - 1
            note = (
                f"[It goes on to line {first + len(wanted) - 1}.]" if wanted[len(sizes) :] else ""
            )
            yield Excerpt(path, text, first, end, len(sizes) == len(lines), note)


def _places(project: Project, ask: str, room: int) -> list[tuple[str, int, int]]:
    """Each path, with its first and last line."""
    if lines := _LINES.fullmatch(ask):
        first, last = int(lines[2]), int(lines[3] or lines[2])
        margin = 0 if lines[3] else _AROUND
        return [(p, max(first - margin, 1), last + margin) for p in _files(project, lines[1])[:1]]
    is_path = _PATH.fullmatch(ask)
    if not (is_path and _files(project, ask)) and (defined := [*_definitions(project, ask)]):
        return defined
    if files := _files(project, ask):
        return [(files[0], 1, project.text(files[0]).count("\n") + 1)]
    if is_path:
        return []
    found = gather(
        project, " ".join([ask, *_named_after(project, ask)]), budget=room, by_words=True
    )
    return [(each.path, each.first, each.last) for each in found]


def _named_after(project: Project, ask: str) -> list[str]:
    """The source file whose name is made of the most of an ask's words, if there is one."""
    words = _words(ask)
    names = {path: _words(Path(path).stem) for path in filter(language_of, project.paths)}
    fitting = [
        path for path, name in names.items() if name and name <= words and project.text(path)
    ]
    return nlargest(1, fitting, lambda path: len(names[path]))


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in _WORD.findall(text.casefold())}


def _files(project: Project, name: str) -> list[str]:
    return [path for path in project.named(name) if project.text(path)]


def _definitions(project: Project, ask: str) -> Iterator[tuple[str, int, int]]:
    if named := _NAME.fullmatch(ask):
        file, owner, name = named.groups()
        paths = (file and _files(project, file)) or (path for path, _ in project.texts())
        among = [*filter(language_of, paths)]
        found = project.definitions(name, among)
        if owner:  # Many files can define the name, and few its type.
            typed = dict.fromkeys(path for path, _ in project.definitions(owner, among))
            members = ((path, each) for path in typed for each in outline(path, project.text(path)))
            found = [m for m in members if (m[1].owner, m[1].name) == (owner, name)] or found
        yield from ((path, each.start + 1, each.end) for path, each in found)
