"""The functions and types that a source text defines, as tree-sitter reads it. No I/O.

Grammars name their nodes much alike, so one list of kinds serves them all.
"""

from contextlib import suppress
from functools import cache, lru_cache
from posixpath import splitext
from typing import TYPE_CHECKING, Final

from msgspec import Struct

from ...patterns import regex

if TYPE_CHECKING:
    from ast_grep_py import Rule, SgNode

_SUFFIXES: Final = {
    "python": "py pyi",
    "javascript": "js jsx mjs cjs",
    "typescript": "ts mts cts",
    "tsx": "tsx",
    "go": "go",
    "rust": "rs",
    "java": "java",
    "kotlin": "kt kts",
    "scala": "scala",
    "c": "c",
    "cpp": "cpp cc cxx h hh hpp",
    "csharp": "cs",
    "swift": "swift",
    "ruby": "rb",
    "php": "php",
    "lua": "lua",
    "bash": "sh bash",
}
_LANGUAGES: Final = {f".{s}": name for name, known in _SUFFIXES.items() for s in known.split()}

_FUNCTIONS: Final = {
    *("function_definition", "function_declaration", "function_item", "function_expression"),
    *("generator_function_declaration", "arrow_function", "constructor_declaration"),
    *("method_definition", "method_declaration", "method", "singleton_method"),
}
_TYPES: Final = {
    *("class_definition", "class_declaration", "class_specifier", "class", "object_definition"),
    *("type_spec", "interface_declaration", "struct_item", "enum_item", "trait_item", "impl_item"),
}
_UNNAMED: Final = ("arrow_function", "function_expression")
_DECLARED: Final = regex(r"([\w$]+)\s*(?:<[^(]*>\s*)?(?:[({:\n]|$)")
_WORD: Final = regex(r"[\w$]+")


class Definition(Struct, frozen=True):
    """A function or a type in a source text. Lines count from 0, and each range is half open."""

    name: str
    owner: str
    """The type that it is a member of, if any."""
    is_type: bool
    start: int
    """Its first decorator, or else its header."""
    header: int
    end: int
    doc: range = range(0)
    """The lines of a docstring inside it."""
    before: str = ""
    after: str = ""
    """What shares its first and last line, such as `export` and `;`."""

    def holds(self, other: "Definition") -> bool:
        return self != other and self.start <= other.start and other.end <= self.end


def language_of(path: str) -> str | None:
    return _LANGUAGES.get(splitext(path)[1].lower())


@lru_cache(64)
def outline(path: str, text: str) -> tuple[Definition, ...]:
    """The functions and types that a text defines, in order. Empty for an unknown language."""
    if not (language := language_of(path)):
        return ()
    nodes = _parse(text, language).find_all(any=_kinds(language))
    lines = text.split("\n")
    return tuple(found for node in nodes if (found := _definition(node, lines)))


def functions(path: str, text: str) -> list[Definition]:
    """The functions and methods that are not inside another."""
    outer: list[Definition] = []
    for each in outline(path, text):
        if not (each.is_type or (outer and outer[-1].holds(each))):
            outer.append(each)
    return outer


def syntax_errors(path: str, text: str) -> int:
    language = language_of(path)
    return len(_parse(text, language).find_all(kind="ERROR")) if language else 0


def error_lines(path: str, text: str) -> list[int]:
    """The lines, from 1, at which a text cannot be parsed or lacks a token such as a bracket."""
    if not (text.strip() and (language := language_of(path))):
        return []
    faults = _parse(text, language).find_all(any=[{"kind": "ERROR"}, {"regex": "^$"}])
    lines = (node for node in faults if node.kind() == "ERROR" or not node.is_named())
    return [node.range().start.line + 1 for node in lines]


def _parse(text: str, language: str) -> "SgNode":
    from ast_grep_py import SgRoot

    return SgRoot(text, language).root()


@cache
def _kinds(language: str) -> list["Rule"]:
    """A rule for each kind of definition in a language: naming one that it lacks is an error."""
    empty = _parse("", language)
    rules: list[Rule] = []
    for kind in sorted(_FUNCTIONS | _TYPES):
        with suppress(RuntimeError):
            empty.find(kind=kind)
            rules.append({"kind": kind})
    return rules


def _definition(node: "SgNode", text: list[str]) -> Definition | None:
    if not (name := _name(node)):
        return None
    parent = node.parent()
    is_part = parent and (parent.kind() == "decorated_definition" or node.kind() in _UNNAMED)
    whole = parent if parent and is_part else node
    header = whole if node.kind() in _UNNAMED else node
    owner = next((_name(up) for up in node.ancestors() if up.kind() in _TYPES), "")
    lines, first, last = _lines(whole), header.range().start, header.range().end
    return Definition(
        name,
        owner,
        is_type=node.kind() in _TYPES,
        start=lines.start,
        header=first.line,
        end=lines.stop,
        doc=_docstring(node),
        before=text[first.line][: first.column].lstrip(),
        after=text[last.line][last.column :].rstrip() if last.column else "",
    )


def _name(node: "SgNode") -> str:
    if node.kind() in _UNNAMED:  # It goes by what it is assigned to.
        parent = node.parent()
        target = parent and (parent.field("name") or parent.field("left") or parent.field("key"))
    else:
        target = node.field("name") or node.field("declarator")
        if target is None:
            found = _DECLARED.search(node.text()[:200])
            return found[1] if found else ""
    words = _WORD.findall(target.text().partition("(")[0]) if target else []
    return words[-1] if words else ""


def _docstring(node: "SgNode") -> range:
    body = node.field("body")
    first = body and body.child(0)
    is_alone = first and first.kind() == "expression_statement" and len(first.children()) == 1
    text = first.child(0) if first and is_alone else first
    if text and text.kind() == "string" and _lines(text).start > _lines(node).start:
        return _lines(text)
    return range(0)


def _lines(node: "SgNode") -> range:
    place = node.range()
    return range(place.start.line, place.end.line + bool(place.end.column))
