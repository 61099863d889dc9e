"""Tool calls that a model wrote as text. No I/O, and no text makes it raise.

Only its place tells a call from an example of one. Tagged calls count if they open the reply or
end it, outside a code block and not in the middle of a sentence. JSON with no tag counts only if
it is the whole reply and names a real tool.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, TypeAlias

import msgspec

Schemas: TypeAlias = Mapping[str, Mapping[str, Any]]
"""The JSON schema of each tool's arguments, by the tool's name."""

_OPEN: Final = "<tool_call>"
_CLOSE: Final = "</tool_call>"
_TAGS: Final = (_OPEN, "<function=")
_UNTAGGED: Final = ("{", "[", "```\n", "```json\n", "```xml\n")
_MAX_TAGS: Final = 200
"""More is a model that has run away, and reading them all would take quadratic time."""

_TAG: Final = re.compile("|".join(_TAGS))
_START: Final = re.compile(
    rf"(?:^ {{0,3}}|(?<=[.!])(?<!e\.g\.)(?<!i\.e\.) ?)(?P<tag>{_TAG.pattern})", re.MULTILINE
)
_FENCE: Final = re.compile(r"^[ \t]*(?:```|~~~)", re.MULTILINE)
_FENCED: Final = re.compile(r"```(?:json|xml)?\n(.*)```", re.DOTALL)
_FUNCTION: Final = re.compile(r"<function=([\w.-]+)>")
_PARAMETER: Final = re.compile(r"\s*<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_FUNCTION_END: Final = re.compile(r"\s*</function>")
_CALL_END: Final = re.compile(rf"\s*{_CLOSE}")
_NAMED: Final = re.compile(r'"name"\s*:\s*"([\w.-]+)"')
_SPACE: Final = re.compile(r"\s*")
# Small models put real line breaks in their strings, which only this decoder can forgive.
_JSON: Final = json.JSONDecoder(strict=False)


class TextCall(NamedTuple):
    name: str
    arguments: str
    """JSON, unless the call is malformed. Then it is what the model wrote."""


class _Written(msgspec.Struct):
    name: str
    arguments: Any = None
    parameters: Any = None


def split(text: str, tools: Schemas) -> tuple[str, list[TextCall]]:
    """A whole reply's prose and its calls."""
    if sum(map(text.count, _TAGS)) > _MAX_TAGS:
        return text, []
    whole = text.strip()
    if fenced := _FENCED.fullmatch(whole):
        whole = fenced[1].strip()
    calls, end = _run(whole, 0, tools, tagged=whole.startswith(_TAGS))
    if calls and end == len(whole) and all(call.name in tools for call in calls):
        return "", calls

    end = 0
    while found := _START.search(text, end):
        before = text[: found.start("tag")]
        calls, end = _run(text, len(before), tools, tagged=True)
        after, end = text[end:], max(end, found.end())
        if not calls or len(_FENCE.findall(before)) % 2:
            continue
        if not after.strip():
            return before, calls
        if not before.strip() and after.lstrip(" \r").startswith("\n"):
            return before + after.lstrip(), calls
    return text, []


@dataclass(slots=True)
class Sieve:
    """Passes a stream's prose on, and holds back everything from where a call may begin.

    However the stream is cut, the prose and the calls come out as `split` gives them.
    """

    tools: Schemas
    calls: list[TextCall] = field(default_factory=list[TextCall])
    """Known once it is closed."""
    _pieces: list[str] = field(default_factory=list[str])
    _passed: int = 0
    _unsure: str = ""
    _shut: bool = False

    def feed(self, piece: str) -> str:
        self._pieces.append(piece)
        if self._shut:
            return ""
        text = self._unsure + piece
        if not self._passed:
            start = text.lstrip()
            self._shut = start.startswith((*_UNTAGGED, *_TAGS))
            if self._shut or any(form.startswith(start) for form in (*_UNTAGGED, *_TAGS)):
                self._unsure = text
                return ""
        if found := _TAG.search(text):
            self._shut, sure = True, found.start()
        elif (sure := text.rfind("<")) < 0 or not any(t.startswith(text[sure:]) for t in _TAGS):
            sure = len(text)
        self._passed += sure
        self._unsure = text[sure:]
        return text[:sure]

    def close(self) -> str:
        prose, self.calls = split("".join(self._pieces), self.tools)
        rest, self._passed = prose[self._passed :], len(prose)
        return rest


def _run(text: str, at: int, tools: Schemas, *, tagged: bool) -> tuple[list[TextCall], int]:
    """The calls that follow one another from `at`, and where the last of them ends."""
    calls: list[TextCall] = []
    while True:
        start = _skip(_SPACE, text, at)
        found = _tagged(text, start, tools) if tagged else _json(text, start, needs_arguments=True)
        if found is None:
            return calls, at
        calls += found[0]
        at = found[1]


def _tagged(text: str, at: int, tools: Schemas) -> tuple[list[TextCall], int] | None:
    if not text.startswith(_TAGS, at):
        return None
    if text.startswith(_OPEN, at):
        at = _skip(_SPACE, text, at + len(_OPEN))
    found = _xml(text, at, tools) or _json(text, at)
    # The closing tag is often a stop word, which the server leaves out.
    if found:
        return found[0], _skip(_CALL_END, text, found[1])
    if not text.startswith(("{", "<function="), at):
        return None
    written, closed, _ = text[at:].partition(_CLOSE)
    name = _FUNCTION.match(written) or _NAMED.search(written)
    # With its tag, the text can never pass for valid arguments.
    return [TextCall(name[1] if name else "", _OPEN + written)], at + len(written + closed)


def _json(
    text: str, at: int, *, needs_arguments: bool = False
) -> tuple[list[TextCall], int] | None:
    try:
        value, end = _JSON.raw_decode(text, at)
        found = msgspec.convert(value if text[at] == "[" else [value], list[_Written])
        calls: list[TextCall] = []
        for written in found:
            given = written.parameters if written.arguments is None else written.arguments
            if given is None and needs_arguments:
                return None
            arguments = given if isinstance(given, str) else json.dumps(given or {})
            # An escape can spell half a surrogate pair, which could be neither logged nor sent.
            (written.name + arguments).encode()
            calls.append(TextCall(written.name, arguments))
    except (ValueError, RecursionError):
        return None
    return (calls, end) if calls else None


def _xml(text: str, at: int, tools: Schemas) -> tuple[list[TextCall], int] | None:
    if not (function := _FUNCTION.match(text, at)):
        return None
    name, at = function[1], function.end()
    arguments: dict[str, Any] = {}
    while parameter := _PARAMETER.match(text, at):
        key, at = parameter[1], parameter.end()
        arguments[key] = _typed(parameter[2], tools.get(name, {}), key)
    end = _FUNCTION_END.match(text, at)
    return ([TextCall(name, json.dumps(arguments))], end.end()) if end else None


def _typed(value: str, schema: Mapping[str, Any], key: str) -> Any:
    """XML has only text, so the schema must say that a value is something else."""
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        if schema["properties"][key]["type"] != "string":
            return json.loads(value)
    return value


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
