"""Edits that a model wrote as code blocks, turned into the calls that would make them.

A block can be a function, a few lines, a new file, a diff or a search-and-replace pair. The calls
go through the toolbox like any other, so they are judged, logged and rolled back alike.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice
from posixpath import basename
from typing import Final, NamedTuple

from ...core.line_numbers import without_numbers
from ...events import Used
from ...patterns import regex
from ...workspace.diff import shared_start
from ...workspace.files.outline import functions, language_of, syntax_errors
from ..parsing.reply import ModelCall
from ..tools.folder_instructions import split_appendix
from . import clues, patches
from .project import Project
from .splice import Splice, SpliceTarget, place, renames

EDITS: Final = ("edit_file", "write_file")

_FENCE: Final = regex(r"( {0,8})(`{3,})([^`]*)")
_HEADING: Final = regex(r"(?:#|//|--) *(?:[Ff]ile:)? *([\w./-]*\.\w+)(?::[\d-]+)? *\n")
_IS_LIST: Final = regex(r"\.(md|rst|txt)$|(^|/)\.\w*ignore$")
"""Files to whose end any line can be added."""
_NOT_A_FILE: Final = frozenset({"bash", "sh", "shell", "console", "output"})
_DEFINED: Final = regex(r"(?m)^\s*(?:\w+ )*?(\w+)\s*(?:<.*>)?\(.*[:{(,]\s*$")
"""The name in a line that may be a function's header."""
_MAX_BLOCKS: Final = 20
_MAX_CHANGES: Final = 100
_MAX_FILES: Final = 8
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
    misfits: list[str]
    """The files for which a patch has a change that fits nowhere. Empty text if it names none."""
    deletions: list[str]
    """The files that a patch would delete, which none may."""

    @property
    def faults(self) -> list[str]:
        """Why parts of a patch cannot be applied, each as a clause."""
        misfits = (f"a change does not fit {path or 'any file'}" for path in self.misfits)
        deletions = (f"a patch cannot delete {path}" for path in self.deletions)
        return [*dict.fromkeys((*misfits, *deletions))]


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
        output, instructions = split_appendix(used)
        files = [name for name in used.files if name not in instructions]
        if len(files) == 1 and used.tool in ("read_file", *EDITS):
            given = json.loads(used.arguments)
            text = given.get("new") or given.get("content") or without_numbers(output)
            self.saw(files[0], str(text))

    def targets(self, project: Project) -> list[SpliceTarget]:
        """The files that the model was shown, as they are now."""
        texts = ((path, project.text(path)) for path in self._shown)
        return [
            SpliceTarget(p, text, _shown_lines(self._shown[p], text)) for p, text in texts if text
        ]

    def edits(
        self, reply: str, project: Project, *, renaming: bool = False, anywhere: bool = False
    ) -> ProposedEdits:
        """A reply's edits. With `renaming`, a function that the prompt names may be renamed.

        With `anywhere`, the reply may also change code of the project's that was not shown.
        """
        renamable = self._words if renaming else ()
        reply = self._unmask(reply)
        blocks = [each for each in _blocks(reply) if not patches.is_patch(each.language, each.code)]
        blocks, changes = blocks[:_MAX_BLOCKS], patches.replacements(reply)[:_MAX_CHANGES]
        if anywhere:
            self._widen(blocks, changes, project)
        targets = self.targets(project) if blocks or changes else []
        splices: dict[str, list[Splice]] = {target.path: [] for target in targets}
        new, misfits = dict[str, str](), list[str]()
        for change in changes:
            if change.is_new_file and project.lacks(change.path):
                new[change.path] = "".join(f"{line}\n" for line in change.added)
            elif not (placed := _fitted(change, targets, project, anywhere=anywhere)):
                misfits.append(change.path)
            elif placed[1] in splices[placed[0]]:
                continue  # The reply gives its patch twice.
            elif any(map(placed[1].overlaps, splices[placed[0]])):
                misfits.append(placed[0])
            else:
                splices[placed[0]].append(placed[1])
        for block in () if changes and anywhere else blocks:  # Beside a patch, code is a quote.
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
        calls = [*filter(None, edits.values()), *writes]
        return ProposedEdits(calls, broken, misfits, patches.deletions(reply))

    def _widen(
        self, blocks: Sequence[_CodeBlock], changes: Sequence[patches.Replacement], project: Project
    ) -> None:
        """Take in the files that a reply is about, and count the functions in its code as shown."""
        names = [*(each.path for each in changes), *(n for b in blocks for n in b.labels)]
        paths = [path for name in filter(None, names) for path in project.named(name)[:_MAX_FILES]]
        for change in (each for each in changes if not project.named(each.path or "/")):
            quote = max((*change.removed, *change.before, *change.after, ""), key=len).strip()
            holding = (path for path, text in project.texts() if quote and quote in text)
            paths += islice(holding, _MAX_FILES)
        defined = {name for block in blocks for name in _DEFINED.findall(block.code)}
        for name in sorted(defined)[:_MAX_FILES]:
            paths += (path for path, _ in project.definitions(name, project.paths))
        for path in dict.fromkeys([*self._shown, *filter(project.paths.__contains__, paths)]):
            text = project.text(path)
            shown, lines = (
                set(_shown_lines(self._shown.setdefault(path, []), text)),
                text.split("\n"),
            )
            for each in functions(path, text):
                if each.name in defined or not shown.isdisjoint(range(each.start, each.end)):
                    self._shown[path].append("\n".join(lines[each.start : each.end]))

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
            (
                target,
                place(
                    block.code,
                    target,
                    adds=bool(meant) or target.path in named,
                    renamable=renamable,
                ),
            )
            for target in meant or targets
            if _fits(block, target.path)
        ]
        if meant and found and not found[0][1] and _IS_LIST.search(meant[0].path):
            end = len(meant[0].lines) - meant[0].text.endswith("\n")
            return meant[0], [Splice(end, end, block.code.splitlines())]
        placed = (each for each in found if each[1])
        return max(placed, key=lambda each: sum(s.end - s.start for s in each[1]), default=None)


def _fitted(
    change: patches.Replacement,
    targets: Sequence[SpliceTarget],
    project: Project,
    *,
    anywhere: bool,
) -> tuple[str, Splice] | None:
    """The file in which a change fits best, of those that its path can mean, and its place."""
    named = (project.named(name) for name in (change.path, *clues.paths(change.path)) if name)
    meant = next((paths for paths in named if paths), list[str]())
    if not meant:
        if change.is_named:
            return None
        change = change._replace(path="")
    candidates = (each for each in targets if each.path in meant or not meant)
    fits = {each.path: patches.fit(change, each, anywhere=anywhere) for each in candidates}
    best = patches.best([*filter(None, fits.values())])
    return next(((path, fit.splice) for path, fit in fits.items() if fit and fit is best), None)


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
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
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
    inner = _HEADING.match(code)
    if inner and (not headings or basename(inner[1]) == basename(headings[0])):
        headings.append(inner[1])
        code = code.removeprefix(inner[0])
    heading = next((name for name in headings if "." in name), "")
    return _CodeBlock(re.split(r"\W", info.lower())[0], code, [*headings, *named], heading)


def _fits(block: _CodeBlock, path: str) -> bool:
    """Whether a code block can be a file's text, which a command to run cannot."""
    return block.language not in _NOT_A_FILE or language_of(path) == "bash"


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


def _call(name: str, **arguments: str) -> ModelCall:
    return ModelCall(name, json.dumps(arguments))
