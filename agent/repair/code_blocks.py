"""Edits that a model wrote as code blocks, turned into the calls that would make them.

A block can be a function, a few lines, a new file, a diff or a search-and-replace pair. The calls
go through the toolbox like any other, so they are judged, logged and rolled back alike.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import SequenceMatcher
from posixpath import basename
from typing import Final, NamedTuple

from ...events import Used
from ...patterns import regex
from ...workspace.files.outline import language_of, syntax_errors
from ..parsing.reply import ModelCall
from . import clues
from .project import Project
from .splice import Splice, SpliceTarget, place, renames

EDITS: Final = ("edit_file", "write_file")

_FENCE: Final = regex(r"( {0,8})(`{3,})([^`]*)")
_PAIR: Final = regex(r"<{5,9} SEARCH\n(.*?)\n={5,9}\n(.*?)\n?>{5,9} REPLACE", re.DOTALL)
_HUNK: Final = regex(r"^(?:@@|--- |\+\+\+ |diff |index ).*\n", re.MULTILINE)
_HEADING: Final = regex(r"(?:#|//|--) *(?:[Ff]ile:)? *([\w./-]*\.\w+)(?::[\d-]+)? *\n")
_IS_LIST: Final = regex(r"\.(md|rst|txt)$|(^|/)\.\w*ignore$")
"""Files to whose end any line can be added."""
_NOT_A_FILE: Final = frozenset({"bash", "sh", "shell", "console", "output"})
_MAX_BLOCKS: Final = 20
_MAX_COMPARED_LINES: Final = 500
_MAX_HEADING_WORDS: Final = 3


class _CodeBlock(NamedTuple):
    language: str
    code: str
    labels: Sequence[str]
    """The file names that stand at the head of the block, the nearest first."""
    heading: str
    """The block's label that is no part of a sentence, if there is one."""


class ProposedEdits(NamedTuple):
    """What a reply's code blocks would do."""

    calls: list[ModelCall]
    broken: list[str]
    """The files that the code is kept from, as it would break their syntax."""


class BlockEdits:
    """Turns a reply's code blocks into edits, of only the lines that the model was shown."""

    def __init__(self, prompt: str, unmask: Callable[[str], str] = str) -> None:
        """Blocks are placed in the real files, so `unmask` is applied to all the model's text."""
        self._unmask = unmask
        self._shown: dict[str, list[str]] = {}
        self._named = clues.file_names(prompt)
        self._paths = clues.paths(prompt)
        self._words = set(re.findall(r"[\w$]+", prompt, re.ASCII))

    def saw(self, path: str, text: str) -> None:
        self._shown.setdefault(path, []).append(self._unmask(text))

    def saw_call(self, used: Used) -> None:
        if len(used.files) == 1 and used.tool in ("read_file", *EDITS):
            given = json.loads(used.arguments)
            self.saw(used.files[0], str(given.get("new") or given.get("content") or used.output))

    def targets(self, project: Project) -> list[SpliceTarget]:
        """The files that the model was shown, as they are now."""
        texts = ((path, project.text(path)) for path in self._shown)
        return [
            SpliceTarget(p, text, _shown_lines(self._shown[p], text)) for p, text in texts if text
        ]

    def edits(self, reply: str, project: Project, *, renaming: bool = False) -> ProposedEdits:
        """A reply's edits. With `renaming`, a function that the prompt names may be renamed."""
        renamable = self._words if renaming else ()
        blocks = list(_blocks(self._unmask(reply)))[:_MAX_BLOCKS]
        targets = self.targets(project) if blocks else []
        splices: dict[str, list[Splice]] = {target.path: [] for target in targets}
        new: dict[str, str] = {}
        for block in blocks:
            meant = [t for name in block.labels for t in targets if t.path in project.named(name)]
            found = self._placed(block, meant[:1], targets, project, renamable)
            if not meant and (path := self._new_file(block, project, mends=_mends(found))):
                new.setdefault(path, block.code)
            elif found:
                target, made = found
                fresh = (s for s in made if target.lines[s.start : s.end] != list(s.lines))
                splices[target.path] += (s for s in fresh if s not in splices[target.path])
        texts = {t.path: t.with_splices(splices[t.path]) for t in targets}
        for old, fresh_name in [pair for t in targets for pair in renames(t, texts[t.path])]:
            texts = {t.path: _renamed(t, texts[t.path], old, fresh_name) for t in targets}
        edits = {t.path: edit_call(t, texts[t.path]) for t in targets if texts[t.path] != t.text}
        broken = [path for path, edit in edits.items() if edit is None]
        writes = (_call("write_file", path=path, content=code) for path, code in new.items())
        return ProposedEdits([*filter(None, edits.values()), *writes], broken)

    def _new_file(self, block: _CodeBlock, project: Project, *, mends: bool) -> str | None:
        """The file that a code block would create, if any.

        That is a missing file that the prompt names, even if the model gets its folder wrong, or
        one named alone above the block. An unnamed block is for the first, unless it `mends` code.
        """
        wanted = list(filter(project.lacks, self._paths))
        labels = {basename(label) for label in block.labels}
        names = [path for path in wanted if basename(path) in labels]
        names += filter(project.lacks, [block.heading] if block.heading else [])
        names += () if mends or any(map(project.named, block.labels)) else wanted
        return next(
            (name for name in names if _fits(block, name) or basename(name)[0] == "."), None
        )

    def _placed(
        self,
        block: _CodeBlock,
        meant: Sequence[SpliceTarget],
        targets: Sequence[SpliceTarget],
        project: Project,
        renamable: Collection[str],
    ) -> tuple[SpliceTarget, list[Splice]] | None:
        """The file that has the most of a block in it already, and the changes to that file."""
        if not meant and any(map(project.named, block.labels[:1])):
            return None  # It is for a file that the model has not seen.
        named = {path for name in self._named for path in project.named(name)}
        found = [
            (target, _splices(block, target, renamable, adds=bool(meant) or target.path in named))
            for target in meant or targets
            if _fits(block, target.path)
        ]
        if meant and found and not found[0][1] and _IS_LIST.search(meant[0].path):
            end = len(meant[0].lines) - meant[0].text.endswith("\n")
            return meant[0], [Splice(end, end, block.code.splitlines())]
        placed = (each for each in found if each[1])
        return max(placed, key=lambda each: sum(s.end - s.start for s in each[1]), default=None)


def _splices(
    block: _CodeBlock, target: SpliceTarget, renamable: Collection[str], *, adds: bool
) -> list[Splice]:
    if pairs := _PAIR.findall(block.code) or list(_hunks(block)):
        found = [_swap(old, new, target) for old, new in pairs]
        return list(filter(None, found)) if all(found) else []
    return place(block.code, target, adds=adds, renamable=renamable)


def _mends(placed: tuple[SpliceTarget, list[Splice]] | None) -> bool:
    """Whether a placed code block changes lines of its file, and does not only add some."""
    if placed is None:
        return False
    target, splices = placed
    return any(start < end and target.lines[start:end] != list(new) for start, end, new in splices)


def edit_call(target: SpliceTarget, text: str) -> ModelCall | None:
    """The call that gives a file this text, unless that changes nothing or breaks its syntax."""
    path = target.path
    if text == target.text or syntax_errors(path, text) > syntax_errors(path, target.text):
        return None
    old, new = target.lines, text.split("\n")
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    while True:
        before, after = ("\n".join(lines[head : len(lines) - tail]) for lines in (old, new))
        is_unique = target.text.find(before) == target.text.rfind(before)
        if (before.strip() and after and is_unique) or not (head or tail):
            return _call("edit_file", path=path, old=before, new=after)
        head, tail = max(0, head - 1), max(0, tail - 1)


def _renamed(target: SpliceTarget, text: str, old: str, new: str) -> str:
    """Rename a function in the shown lines too, since a small model forgets its callers."""
    if not language_of(target.path):
        return text
    unseen = set(target.lines) - {target.lines[n] for n in target.shown}
    word = re.compile(rf"(?<![\w$]){re.escape(old)}(?![\w$])")
    return "\n".join(line if line in unseen else word.sub(new, line) for line in text.split("\n"))


def _blocks(reply: str) -> Iterator[_CodeBlock]:
    """A reply's code blocks. A fence that names a language nests inside one, as in a README."""
    above, opening, depth, code = "", None, 0, list[str]()
    for line in reply.split("\n"):
        fence = _FENCE.fullmatch(line)
        if not opening:
            opening, depth, code = fence, 1, []
            above = above if fence or not line.strip() else line
            continue
        if fence and len(fence[2]) >= len(opening[2]):
            depth += 1 if fence[3].strip() else -1
        if depth:
            code.append(line.removeprefix(opening[1]))
            continue
        if "".join(code).strip():
            yield _labelled("\n".join(code) + "\n", opening[3].strip(), above)
        above, opening = "", None


def _labelled(code: str, info: str, above: str) -> _CodeBlock:
    named = clues.file_names(above)[::-1]
    headings = clues.file_names(info) + (named if len(above.split()) <= _MAX_HEADING_WORDS else [])
    inner = _HEADING.match(code) or re.search(r"(?m)^\+\+\+ (?:b/)?(\S+)", code)
    if inner and (not headings or basename(inner[1]) == basename(headings[0])):
        headings.append(inner[1])
        code = code.removeprefix(inner[0])
    heading = next((name for name in headings if "." in name), "")
    return _CodeBlock(re.split(r"\W", info.lower())[0], code, [*headings, *named], heading)


def _fits(block: _CodeBlock, path: str) -> bool:
    """Whether a code block can be a file's text, which a command to run cannot."""
    return block.language not in _NOT_A_FILE or language_of(path) == "bash"


def _hunks(block: _CodeBlock) -> Iterator[tuple[str, str]]:
    for hunk in _HUNK.split(block.code) if block.language in ("diff", "patch") else ():
        if lines := hunk.splitlines():
            old = (line[1:] for line in lines if not line.startswith("+"))
            new = (line[1:] for line in lines if not line.startswith("-"))
            yield "\n".join(old), "\n".join(new)


def _swap(old: str, new: str, target: SpliceTarget) -> Splice | None:
    wanted, lines = old.split("\n"), target.lines
    starts = [n for n in target.shown if lines[n : n + len(wanted)] == wanted]
    return (
        Splice(starts[0], starts[0] + len(wanted), new.splitlines()) if len(starts) == 1 else None
    )


def _shown_lines(sent: Sequence[str], text: str) -> list[int]:
    """The numbers of a file's lines that the model was sent, and that have not changed since."""
    lines, shown = text.split("\n"), list[int]()
    for piece in sent:
        wanted = piece.split("\n")
        if (at := f"\n{text}\n".find(f"\n{piece}\n")) >= 0:
            shown += range(first := text.count("\n", 0, at), first + len(wanted))
        elif len(wanted) <= _MAX_COMPARED_LINES:
            runs = SequenceMatcher(None, wanted, lines, autojunk=len(lines) > 2_000)
            shown += (n for _, at, size in runs.get_matching_blocks() for n in range(at, at + size))
    return list(dict.fromkeys(shown))


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differences, min(len(old), len(new)))


def _call(name: str, **arguments: str) -> ModelCall:
    return ModelCall(name, json.dumps(arguments))
