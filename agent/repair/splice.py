"""Putting a piece of code where it belongs in a file. No I/O.

A model rarely writes a whole file, and leaves out what it does not change. So a function replaces
the one of its name, other lines replace those that they resemble, and nothing is removed for having
been left out. Only lines that the model was shown are ever replaced.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from textwrap import dedent
from typing import Final, NamedTuple

from msgspec import Struct

from ...patterns import regex
from ...workspace.files.outline import Definition, functions

_ALIKE: Final = 0.7
_MAX_PAIRS: Final = 40_000
_MAX_REPLACED_GAP: Final = 3
_IMPORT: Final = regex(r"import |from [\w.]+ import |use [\w:]|#include |using [\w.]+;")
_SUBJECT: Final = regex(r"""(?:(?:const|let|var|export) )*[\w.-]+(?:\(["'][^"']*)?""")
"""What a line is about. Lines that differ in that are two settings or calls, however alike."""
_ELLIPSIS: Final = regex(r"\W*(\.\.\.|…).*")


class Splice(NamedTuple):
    """New lines in the place of a range of a file's."""

    start: int
    end: int
    lines: Sequence[str]

    def overlaps(self, other: "Splice") -> bool:
        return other.start < self.end and self.start < other.end


class SpliceTarget(Struct):
    """A file that a model's code may be put into."""

    path: str
    text: str
    shown: Sequence[int]
    """The lines that the model has seen, counted from 0, the likeliest to be meant first."""

    @property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def with_splices(self, splices: Sequence[Splice]) -> str:
        """The file's text after these splices. Of two that overlap, the first is made."""
        made: list[Splice] = []
        for each in splices:
            if not any(map(each.overlaps, made)):
                made.append(each)
        lines = self.lines
        for start, end, new in sorted(made, key=lambda splice: splice[:2])[::-1]:
            lines[start:end] = new
        return "\n".join(lines)


def place(
    code: str, target: SpliceTarget, *, adds: bool, renamable: Collection[str]
) -> list[Splice]:
    """The splices that put `code` into a file. With `adds`, it is known to be meant for that file.

    A function among the `renamable` may be replaced by one that is like it but for the name.
    """
    lines = dedent(code).split("\n")
    given = _functions_in(target.path, lines)
    own = functions(target.path, target.text)
    shown = set(target.shown)
    seen = [d for d in own if all(n in shown or n in d.doc for n in range(d.header, d.end))]
    seen.sort(key=lambda each: target.shown.index(each.header))
    splices: list[Splice] = []
    fresh: list[Definition] = []
    last: Definition | None = None
    for new in given:
        free = [
            old for old in seen if old.name in renamable and all(old.name != n.name for n in given)
        ]
        old = _namesake(new, lines, seen, target) or _renamed(new, lines, free, target)
        if old:
            splices.append(_replacement(lines, new, target.lines, old))
            seen.remove(last := old)
        elif all(new.name != each.name for each in own):
            fresh.append(new)

    taken = {n for each in given for n in range(each.start, each.end)}
    rest = [n for n in target.shown if not any(start <= n < end for start, end, _ in splices)]
    if given:  # The lines between functions are not from inside one.
        rest = [n for n in rest if not any(each.start <= n < each.end for each in own)]
    imports = [line for n, line in enumerate(lines) if n not in taken and _is_import(line)]
    for is_taken, run in groupby(range(len(lines)), lambda n: n in taken or _is_import(lines[n])):
        if not is_taken:
            splices += _aligned([lines[n] for n in run], target.lines, sorted(rest))
    if splices or adds:
        made = target.with_splices(splices)
        # Beside a fix, a function that nothing calls is an example of its use.
        wanted = (n for n in fresh if adds or n.name in made)
        splices += (_addition(lines, new, target, last, own) for new in wanted)
        splices += list(_imports(imports, target.with_splices(splices), target.lines))
    return splices


def renames(target: SpliceTarget, text: str) -> Iterator[tuple[str, str]]:
    """The old and new name of each function that has given its place to another in `text`."""
    before, after = ([d.name for d in functions(target.path, each)] for each in (target.text, text))
    if len(before) == len(after):
        pairs = zip(before, after, strict=True)
        yield from ((old, new) for old, new in pairs if old not in after and new not in before)


def _functions_in(path: str, lines: Sequence[str]) -> list[Definition]:
    """The functions in some code, also tried inside a class, as some grammars' methods need."""
    text = "\n".join(lines)
    start = "<?php " if path.endswith(".php") and "<?php" not in text else ""
    whole = functions(path, start + text) or functions(path, f"{start}class _ {{ {text}\n}}")
    return [each for each in whole if each.end <= len(lines)]


def _namesake(
    new: Definition, lines: Sequence[str], seen: Sequence[Definition], target: SpliceTarget
) -> Definition | None:
    named = [old for old in seen if old.name == new.name and new.owner in ("", "_", old.owner)]
    return max(named, key=lambda old: _likeness(new, lines, old, target), default=None)


def _renamed(
    new: Definition, lines: Sequence[str], free: Sequence[Definition], target: SpliceTarget
) -> Definition | None:
    return next((old for old in free if _likeness(new, lines, old, target) > 0.9), None)


def _likeness(
    new: Definition, lines: Sequence[str], old: Definition, target: SpliceTarget
) -> float:
    def body(of: Definition, text: Sequence[str]) -> list[str]:
        code = " ".join(text[n] for n in range(of.header, of.end) if n not in of.doc)
        return re.findall(r"\w+|\S", code.replace(of.name, "_"))[:2_000]

    return SequenceMatcher(None, body(new, lines), body(old, target.lines), False).ratio()


def _replacement(
    lines: Sequence[str], new: Definition, file: Sequence[str], old: Definition
) -> Splice:
    """Replace a function, keeping decorators, an `export` or a docstring that the model dropped."""
    is_decorated = new.header - new.start >= old.header - old.start
    start = new.start if is_decorated else new.header
    code = list(lines[start : new.end])
    if old.before and _words([new.before]) - {"class", "_", "php"} <= _words([old.before]):
        rest = (header := lines[new.header]).lstrip()
        code[new.header - start] = (
            header.removesuffix(rest) + old.before + rest.removeprefix(new.before)
        )
    if not new.after and not code[-1].endswith(old.after):
        code[-1] += old.after
    code = indented(code, lines[new.header], file[old.header])
    doc = file[old.doc.start : old.doc.stop]
    if doc and _words(lines[new.doc.start : new.doc.stop]) <= _words(doc):
        opening = (n for n, line in enumerate(code) if line.partition(" #")[0].endswith(":"))
        at = new.doc.start - start if new.doc else next(opening, len(code)) + 1
        if at < len(code):
            code[at : at + len(new.doc)] = indented(doc, doc[0], code[at] or doc[0])
    return Splice(old.start if is_decorated else old.header, old.end, code)


def _addition(
    lines: Sequence[str],
    new: Definition,
    target: SpliceTarget,
    after: Definition | None,
    own: Sequence[Definition],
) -> Splice:
    file, code = target.lines, lines[new.start : new.end]
    is_method = bool(new.owner) or "(self" in lines[new.header]
    peers = (each for each in reversed(own) if bool(each.owner) == is_method)
    peer = after if after and bool(after.owner) == is_method else next(peers, None)
    if peer is None:
        end = len(file) - (file[-1] == "")
        return Splice(end, end, ["", *indented(code, code[0], "")])
    gap = [""] * (2 if target.path.endswith(".py") and not is_method else 1)
    return Splice(peer.end, peer.end, [*gap, *indented(code, code[0], file[peer.header])])


def _imports(given: Sequence[str], made: str, file: Sequence[str]) -> Iterator[Splice]:
    """Add the given imports that the file now needs, and not those of an example of its use."""
    own = {n: line for n, line in enumerate(file) if _is_import(line)}
    opening = re.match(r'(#.*\n)*("""(?s:.*?)"""\n)?', "\n".join(file))
    end = max(own) + 1 if own else opening[0].count("\n") if opening else 0
    used = _words([line for line in made.split("\n") if not _is_import(line)])
    needed = used - _words(file)
    for line in given:
        if needed & (names := _imported(line)):
            # It takes the place of an import from the same source, if that has no more use.
            rivals = (n for n, old in own.items() if _source(old) == _source(line))
            at = next((n for n in rivals if _imported(own[n]) & used <= names), None)
            yield Splice(end, end, [line]) if at is None else Splice(at, at + 1, [line])


def _source(line: str) -> str:
    found = re.search(r"from \S+", line)
    return found[0] if found else line


def _imported(line: str) -> set[str]:
    return _words([re.sub(r"from \S+|\b(import|use|using|as|include)\b", "", line)])


def _is_import(line: str) -> bool:
    return _IMPORT.match(line) is not None and not line.endswith(("(", "{", "\\"))


def _aligned(piece: Sequence[str], file: Sequence[str], shown: Sequence[int]) -> list[Splice]:
    """Place code that is no function, by those of its lines that the file has, or nearly has."""
    piece = (
        "\n".join(line for line in piece if not _ELLIPSIS.fullmatch(line)).strip("\n").split("\n")
    )
    pairs = _pairs(piece, file, shown)
    if not pairs or len(pairs) * 2 < sum(bool(line.strip()) for line in piece) - 1:
        return []
    (first, top), (last, bottom) = pairs[0], pairs[-1]
    new = indented(piece, piece[first], file[top])
    splices = [Splice(at, at + 1, [new[n]]) for n, at in pairs]
    for (before, start), (after, end) in pairwise(pairs):
        if "".join(between := new[before + 1 : after]).strip():
            is_replaced = end - start - 1 <= _MAX_REPLACED_GAP and all(
                n in shown for n in range(start + 1, end)
            )
            splices.append(Splice(start + 1, end if is_replaced else start + 1, between))
    edges = Splice(top, top, new[:first]), Splice(bottom + 1, bottom + 1, new[last + 1 :])
    return [*splices, *(edge for edge in edges if _is_code(edge.lines))]


def _is_code(lines: Sequence[str]) -> bool:
    return any(line.strip() and not line.lstrip().startswith(("#", "//")) for line in lines)


def _pairs(
    piece: Sequence[str], file: Sequence[str], shown: Sequence[int]
) -> list[tuple[int, int]]:
    """Match a piece's lines to a file's: the heaviest chain of like lines, in order and close."""
    if len(piece) * len(shown) > _MAX_PAIRS:
        return []
    chains: list[tuple[float, list[tuple[int, int]]]] = []
    for n, line in enumerate(piece):
        ends: list[tuple[float, list[tuple[int, int]]]] = []
        for at in shown:
            if likeness := _line_likeness(line.strip(), file[at].strip()):
                earlier = (
                    (weight - (at - chain[-1][1]) / 1_000, chain)
                    for weight, chain in chains
                    if chain[-1][1] < at
                )
                weight, chain = max(earlier, default=(0, list[tuple[int, int]]()))
                ends.append((weight + likeness, [*chain, (n, at)]))
        chains += sorted(ends, reverse=True)[:5]
    best = sorted(chains, reverse=True)[:2]
    # It never guesses between two places.
    return [] if not best or (len(best) == 2 and best[0][0] == best[1][0]) else best[0][1]


def _line_likeness(new: str, old: str) -> float:
    if not re.search(r"\w", new):
        return 0.1 if new and new == old else 0
    if _SUBJECT.findall(new)[:1] != _SUBJECT.findall(old)[:1]:
        return 0
    matcher = SequenceMatcher(None, new[:300], old[:300], False)
    is_alike = matcher.quick_ratio() >= _ALIKE and matcher.ratio() >= _ALIKE
    return matcher.ratio() ** 2 if is_alike else 0


def indented(lines: Sequence[str], like: str, to: str) -> list[str]:
    """Shift lines so that one indented as `like` comes to be indented as `to`."""
    old, new = (line.removesuffix(line.lstrip()) for line in (like, to))
    if old == new:
        return list(lines)
    extra = old.removeprefix(new) if old.startswith(new) else None

    def shifted(line: str) -> str:
        if extra is not None:
            return line.removeprefix(extra)
        return new.removesuffix(old) + line if new.endswith(old) else new + line.removeprefix(old)

    return [shifted(line) if line.strip() else "" for line in lines]


def _words(lines: Sequence[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(lines)))
