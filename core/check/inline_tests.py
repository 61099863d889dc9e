"""Takes back the edits to tests that share a file with the code, and keeps the other edits.

The two versions are compared line by line, except that a whole test is one piece. So a test
comes back entire, even when a fix is on the very next line.
"""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile
from typing import TYPE_CHECKING, Final, NamedTuple

from ...patterns import regex

if TYPE_CHECKING:
    from ast_grep_py import SgNode

_MAX_COMPARISONS: Final = 4_000_000
_LANGUAGES: Final = {
    **dict.fromkeys(("js", "mjs", "cjs", "jsx"), "javascript"),
    **dict.fromkeys(("ts", "mts", "cts"), "typescript"),
    **dict.fromkeys(("sh", "bash"), "bash"),
    "py": "python",
    "rs": "rust",
}
_LINE: Final = regex(r"[^\n]*\n|[^\n]+")
_RUST_TEST: Final = regex(r"#\[\s*((\w+::)*(rs)?test\b|cfg\((all\()?test\b)")
_PYTHON_TEST: Final = regex(r"(?s)(?>.*?\bdef test).*?(\bassert|\braises\(|\.fail\()")
_JS_TEST: Final = regex(r"(await )?(test|it|describe)(\.\w+)*\(\s*['\"`]")
_ASSERTION: Final = regex(
    r"(await |! )?((console\.)?assert|expect\(|test\w*\(|(unittest|pytest)\.main|doctest\.test"
    r"|\[\[? |(test|diff|cmp|grep) )"
)
_FAILS: Final = regex(r"\bexit[ (]+[^0)]|\b(raise|throw)\b")
_CHECKING_FUNCTION: Final = regex(r"_*(main|check|verify|self_?test|test)", re.IGNORECASE)
_STATEMENTS: Final = {
    "python": ("assert_statement", "expression_statement", "if_statement"),
    "bash": ("command", "test_command", "if_statement"),
    "javascript": ("expression_statement", "if_statement"),
    "typescript": ("expression_statement", "if_statement"),
}


class _Test(NamedTuple):
    lines: range
    depth: int
    name: str = ""


class _SourcePiece(NamedTuple):
    """A whole test, or one line of the code around the tests."""

    text: str
    key: str
    """The text that is compared. A test's leaves out blank lines and tests added inside it."""
    test: _Test | None = None


def with_old_tests(path: str, old: bytes, new: bytes, is_script: bool) -> bytes:
    """`new` with the tests of `old`, or all of `old` if the edits cannot be told apart.

    In a script, which is a file that the check runs directly, assertions are tests too.
    """
    if not (language := _LANGUAGES.get(path.rpartition(".")[2]) or _interpreter(old)):
        return new
    # Latin-1 gives each byte a character, so any encoding comes back as it was.
    old_text, new_text = old.decode("latin-1"), new.decode("latin-1")
    if not (old_tests := _tests(old_text, language, is_script, frozenset())):
        return new
    names = frozenset(test.name for test in old_tests if test.name)

    def pieces(text: str) -> list[_SourcePiece]:
        return list(_pieces(text, _tests(text, language, is_script, names), names))

    before, after = list(_pieces(old_text, old_tests, names)), pieces(new_text)
    if _outline(before) == _outline(after):
        return new
    merged = "".join(piece.text for piece in _merged(before, after, names))
    # An unchanged test may have been put inside a comment, a string or a dead branch.
    remaining = iter(_outline(pieces(merged)))
    if not all(test in remaining for test in _outline(before)):
        return old
    return new if merged.rstrip("\n") == new_text.rstrip("\n") else merged.encode("latin-1")


def _interpreter(script: bytes) -> str | None:
    found = re.match(rb"#!.*?\b(python|node|(?:ba|da|z)?sh\b)", script)
    return found and {b"python": "python", b"node": "javascript"}.get(found[1], "bash")


def _outline(pieces: Sequence[_SourcePiece]) -> list[tuple[str, int]]:
    return [(piece.key, piece.test.depth) for piece in pieces if piece.test]


def _merged(
    old: list[_SourcePiece], new: list[_SourcePiece], names: frozenset[str]
) -> list[_SourcePiece]:
    a, b = ([(piece.key, not piece.test) for piece in pieces] for pieces in (old, new))
    head = _common_start(a, b)
    tail = _common_start(a[head:][::-1], b[head:][::-1])
    a, b = a[head : len(a) - tail], b[head : len(b) - tail]
    if len(a) * len(b) > _MAX_COMPARISONS:
        return old
    merged = new[:head]
    for tag, a_start, a_end, b_start, b_end in SequenceMatcher(None, a, b).get_opcodes():
        before, after = old[head + a_start : head + a_end], new[head + b_start : head + b_end]
        merged += after if tag == "equal" else _hunk_with_old_tests(before, after, names)
    return merged + new[len(new) - tail :]


def _hunk_with_old_tests(
    old: list[_SourcePiece], new: list[_SourcePiece], names: frozenset[str]
) -> list[_SourcePiece]:
    tests, code = [piece for piece in old if piece.test], [piece for piece in new if not piece.test]
    if not tests:
        # A second test of the same name would replace the first.
        return [piece for piece in new if not (piece.test and piece.test.name in names)]
    if len(tests) == len(new) - len(code):
        originals = iter(tests)
        return [next(originals) if piece.test else piece for piece in new]
    return tests + code if old[0].test else code + tests


def _common_start(a: Sequence[object], b: Sequence[object]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(a, b, strict=False)))


def _pieces(text: str, tests: list[_Test], names: frozenset[str]) -> Iterator[_SourcePiece]:
    lines: list[str] = _LINE.findall(text if text.endswith("\n") else text + "\n")
    added = {n for test in tests if test.name and test.name not in names for n in test.lines}
    end = 0
    for test in sorted(tests, key=lambda test: (test.lines.start, -test.lines.stop)):
        if test.lines.start >= end:
            yield from (_SourcePiece(line, line.rstrip()) for line in lines[end : test.lines.start])
            kept = (lines[n].rstrip() for n in test.lines if n not in added)
            end = test.lines.stop
            yield _SourcePiece(
                "".join(lines[test.lines.start : end]), "\n".join(filter(None, kept)), test
            )
    yield from (_SourcePiece(line, line.rstrip()) for line in lines[end:])


def _tests(text: str, language: str, is_script: bool, names: frozenset[str]) -> list[_Test]:
    """The tests in a file. A definition with one of `names` is one, whatever is left of it."""
    from ast_grep_py import SgRoot

    root = SgRoot(text, language).root()
    if language == "rust":
        return list(_rust_tests(root, names))
    statements = (node for kind in _STATEMENTS[language] for node in root.find_all(kind=kind))
    return [
        *(_python_tests(root, names) if language == "python" else ()),
        *(
            _spanning(node, node)
            for node in statements
            if ("script" in language and _JS_TEST.match(node.text()))
            or (is_script and _is_assertion(node))
        ),
    ]


def _python_tests(root: "SgNode", names: frozenset[str]) -> Iterator[_Test]:
    for string in root.find_all(kind="string", regex=r"(?m)^\s*>>> "):
        yield _spanning(string, string)
    for kind in ("class_definition", "function_definition"):
        for node in root.find_all(kind=kind):
            name, parent = _name(node), node.parent()
            is_named_so = "test" in name.lower() if "class" in kind else name.startswith("test")
            if name in names or (is_named_so and _PYTHON_TEST.match(node.text())):
                first = parent if parent and parent.kind() == "decorated_definition" else node
                yield _spanning(first, node, name)


def _rust_tests(root: "SgNode", names: frozenset[str]) -> Iterator[_Test]:
    for item in (*root.find_all(kind="mod_item"), *root.find_all(kind="function_item")):
        attributes = [node for node in _above(item) if node.kind() == "attribute_item"]
        is_marked = any(_RUST_TEST.match(node.text()) for node in attributes)
        # A test is often named as the function that it tests, so the depth is part of its name.
        if (name := f"{_name(item)}@{len(item.ancestors())}") in names or is_marked:
            yield _spanning([item, *attributes][-1], item, name)
    fences = root.find_all(kind="line_comment", regex=r"^//[/!]\s*```")
    for opening, closing in zip(fences[::2], fences[1::2], strict=False):
        yield _Test(range(opening.range().start.line, closing.range().start.line + 1), depth=0)


def _above(item: "SgNode") -> "Iterator[SgNode]":
    """The attributes and comments that belong to a Rust item, nearest first."""
    node = item.prev()
    while node and node.kind() in ("attribute_item", "line_comment", "block_comment"):
        yield node
        node = node.prev()


def _is_assertion(node: "SgNode") -> bool:
    text = node.text()
    if node.kind() == "if_statement":
        checks = _FAILS.search(text) and not re.match(r"if \(?(__name__|require\.main)", text)
    else:
        checks = _ASSERTION.match(text)
    if not checks:
        return False
    # In other functions, it is part of the code under test.
    functions = (up for up in node.ancestors() if "function" in up.kind() or "method" in up.kind())
    return all(_CHECKING_FUNCTION.match(_name(function) or "main") for function in functions)


def _name(node: "SgNode") -> str:
    return name.text() if (name := node.field("name")) else ""


def _spanning(first: "SgNode", last: "SgNode", name: str = "") -> _Test:
    end = last.range().end
    stop = end.line + 1 if end.column else end.line
    return _Test(range(first.range().start.line, stop), len(first.ancestors()), name)
