"""The notations in which models write a call's arguments. No I/O.

Each reader starts at its first token, and raises one of `UNREADABLE` on malformed text.
"""

import ast
import json
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Final, TypeAlias

from msgspec import Struct

from ...patterns import regex

_SPACE: Final = regex(r"\s*")
_PART_OF_A_TOKEN: Final = regex(r"<[^>\n]{0,200}|[^\s<]\S{0,200}|")

Properties: TypeAlias = Mapping[str, Any]
"""The JSON schema of each of a tool's arguments, in their order."""

UNREADABLE: Final = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
"""The errors of malformed arguments. Python's parsers refuse deep nesting with the last two."""

# Small models put real line breaks in their strings, which only this decoder can forgive.
_JSON: Final = json.JSONDecoder(strict=False)
_LEXEME: Final = regex(
    r"""(?P<open>[(\[{])|(?P<close>[)\]}])
    |(?P<fence><escape>|<\|"\|>)(?P<fenced>.*?)(?P=fence)
    |(?P<quote>"{3}|'{3}|(?!"{3}|'{3})["'])(?:\\.|(?!(?P=quote))[^\\])*+(?P=quote)
    |(?P<unclosed>["']|<escape>|<\|"\|>)|(?P<stray><[/|｜\w])|(?P<key>\b\w++)(?=\s*+:)""",
    re.DOTALL | re.VERBOSE,
)
_CONSTANTS: Final = {"true": True, "false": False, "null": None}

_PAIRS: Final = [
    (re.compile(key), re.compile(end))
    for key, end in (
        (r"<parameter=([\w.-]+)>", "</parameter>"),
        (r"""<[\w:｜]*param\w* name=["']?([\w.-]+)[^>\n]*>""", r"</[\w:｜]*param(?:eter)?>"),
        (r"<arg_key>\s*([\w.-]+)\s*</arg_key>\s*<arg_value>", "</arg_value>"),
    )
]
_HALF_A_PAIR: Final = regex(r"<arg_key>[^<]{0,200}(?:</arg_key>\s*)?(?:<[^>\n]{0,20})?\Z")
_ELEMENT: Final = regex(r"<(\w+)>")
_CLOSING_TAG: Final = regex(r"</[\w:｜]+>")


class Cursor(Struct):
    """A place in a text that may not have arrived in full.

    It reads tokens, which are tags on one line or have no blank in them.
    """

    text: str
    at: int = 0
    seen: int = 0
    """The furthest place that was looked at. Going back does not lower it."""
    ran_out: bool = False
    """Whether the text ended in the middle of a value."""

    @property
    def is_sure(self) -> bool:
        """Whether the text so far would have been read the same way had more arrived."""
        return not (self.ran_out or _PART_OF_A_TOKEN.fullmatch(self.text, self.seen))

    def ahead(self) -> int:
        """Where the next token begins."""
        blanks = _SPACE.match(self.text, self.at)
        start = blanks.end() if blanks else self.at
        self.seen = max(self.seen, start)
        return start

    def peek(self, token: re.Pattern[str]) -> re.Match[str] | None:
        return token.match(self.text, self.ahead())

    def take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := self.peek(token):
            self.move(found.end())
        return found

    def skip(self, token: re.Pattern[str]) -> None:
        while self.take(token):
            pass

    def until(self, end: re.Pattern[str]) -> str:
        """Take all the text up to `end`, and `end` too."""
        if not (found := end.search(self.text, self.at)):
            raise self.run_out()
        value = self.text[self.at : found.start()]
        self.move(found.end())
        return value

    def move(self, to: int) -> None:
        self.at, self.seen = to, max(self.seen, to)

    def run_out(self) -> ValueError:
        self.ran_out = True
        self.move(len(self.text))
        return ValueError("the text ends too soon")


def value(cursor: Cursor) -> Any:
    """Read an object or a list: in JSON, as Python prints it, or with Gemma's bare keys."""
    source = _bracketed(cursor)
    with suppress(ValueError):
        return _JSON.decode(source)
    return _literal(_expression(source))


def _bracketed(cursor: Cursor) -> str:
    """The text up to the matching bracket, with Gemma's strings and keys put in quotes."""
    text, at = cursor.text, cursor.ahead()
    parts: list[str] = []
    depth = 0
    for found in _LEXEME.finditer(text, at):
        if found["unclosed"]:
            break
        if found["stray"]:
            cursor.move(found.start())
            raise ValueError("a tag comes before the closing bracket")
        bare = found["key"] or found["fenced"]
        parts += text[at : found.start()], found[0] if bare is None else _quoted(bare)
        at = found.end()
        depth += bool(found["open"]) - bool(found["close"])
        if not depth:
            cursor.move(at)
            return "".join(parts)
    raise cursor.run_out()


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _expression(source: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):  # A regex is full of unknown escapes.
        return ast.parse(source, mode="eval").body


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Name) and node.id in _CONSTANTS:
        return _CONSTANTS[node.id]
    return ast.literal_eval(node)


def _python(cursor: Cursor, properties: Properties) -> dict[str, Any]:
    match _expression("f" + _bracketed(cursor)):
        case ast.Call(args=[ast.Dict() as whole], keywords=[]):
            return _literal(whole)
        case ast.Call(args=placed, keywords=named):
            given = dict(zip(list(properties)[: len(placed)], placed, strict=True))
            given |= {str(keyword.arg): keyword.value for keyword in named}
            if len(given) == len(placed) + len(named):
                return {key: _literal(node) for key, node in given.items()}
        case _:
            pass
    raise ValueError("an argument is given twice")


def _tagged(cursor: Cursor, properties: Properties) -> dict[str, Any]:
    given: dict[str, Any] = {}
    while pair := _pair(cursor):
        key, text = pair
        given[key] = _typed(text.removeprefix("\n").removesuffix("\n"), properties, key)
    if cursor.peek(_HALF_A_PAIR):
        raise cursor.run_out()
    # A call that was cut off between two arguments must not run with half of them.
    if not cursor.peek(_CLOSING_TAG):
        raise ValueError("the call is not closed")
    return given


def _pair(cursor: Cursor) -> tuple[str, str] | None:
    for key, end in _PAIRS:
        if found := cursor.take(key):
            return found[1], cursor.until(end)
    if not cursor.peek(_HALF_A_PAIR) and (found := cursor.take(_ELEMENT)):
        return found[1], cursor.until(re.compile(f"</{found[1]}>"))
    return None


def _typed(text: str, properties: Properties, key: str) -> Any:
    """A tagged argument's value: text, unless the tool's schema gives it another type."""
    with suppress(LookupError, *UNREADABLE):
        if properties[key]["type"] != "string":
            return json.loads(text)
    return text


NOTATIONS: Final[Mapping[re.Pattern[str], Callable[[Cursor, Properties], Any]]] = {
    re.compile(r"\{"): lambda cursor, _: value(cursor),
    re.compile(r"\("): _python,
    re.compile(r"</?[\w:｜]+[=> ]"): _tagged,
}
"""The reader of each notation, by its first token."""
