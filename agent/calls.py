"""Tool calls that a model wrote as text. No I/O, and no text makes it raise.

Only its place tells a call from an example of one. Tagged calls count if they open the reply or
end it, outside a code block and not in the middle of a sentence. JSON with no tag counts only if
it is the whole reply and names a real tool.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final, NamedTuple, Self, TypeAlias

import msgspec
from msgspec import Struct

Schemas: TypeAlias = Mapping[str, Mapping[str, Any]]
"""The JSON schema of each tool's arguments, by the tool's name."""

_OPEN: Final = "<tool_call>"
_CLOSE: Final = "</tool_call>"
_PARAMETER_END: Final = "</parameter>"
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
_PARAMETER: Final = re.compile(r"\s*<parameter=([\w.-]+)>\n?")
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


class _Source(NamedTuple):
    text: str
    tools: Schemas
    last_parameter_end: int
    """Found once, so that no open parameter searches the rest of the text in vain."""

    @classmethod
    def of(cls, text: str, tools: Schemas) -> Self:
        return cls(text, tools, text.rfind(_PARAMETER_END))


def split(text: str, tools: Schemas) -> tuple[str, list[TextCall]]:
    """A whole reply's prose and its calls."""
    if sum(map(text.count, _TAGS)) > _MAX_TAGS:
        return text, []
    whole = text.strip()
    if fenced := _FENCED.fullmatch(whole):
        whole = fenced[1].strip()
    calls, end = _run(_Source.of(whole, tools), 0, tagged=whole.startswith(_TAGS))
    if calls and end == len(whole) and all(call.name in tools for call in calls):
        return "", calls

    source = _Source.of(text, tools)
    end = counted = fences = 0
    while found := _START.search(text, end):
        start = found.start("tag")
        fences, counted = fences + len(_FENCE.findall(text, counted, start)), start
        calls, end = _run(source, start, tagged=True)
        if not calls or fences % 2:
            end = max(end, found.end())
            continue
        before, after = text[:start], text[end:]
        if not after.strip():
            return before, calls
        if not before.strip() and after.lstrip(" \r").startswith("\n"):
            return before + after.lstrip(), calls
    return text, []


class ToolCallParser(Struct):
    """Passes a stream's prose on, and holds back everything from where a call may begin.

    However the stream is cut, the prose and the calls come out as `split` gives them.
    """

    tools: Schemas
    calls: list[TextCall] = []
    """Known once it is closed."""
    _pieces: list[str] = []
    _passed: int = 0
    _unsure: str = ""
    _shut: bool = False

    def feed(self, piece: str) -> str:
        if piece:
            self._pieces.append(piece)
        # Opening blanks are not looked at again with each new one: a model can write them for ever.
        if self._shut or not piece or (piece.isspace() and not (self._passed or self._unsure)):
            return ""
        text = self._unsure + piece if self._passed else "".join(self._pieces)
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


def _run(source: _Source, at: int, *, tagged: bool) -> tuple[list[TextCall], int]:
    """The calls that follow one another from `at`, and where the last of them ends."""
    text = source.text
    calls: list[TextCall] = []
    while True:
        start = _skip(_SPACE, text, at)
        found = _tagged(source, start) if tagged else _json(text, start, needs_arguments=True)
        if found is None:
            return calls, at
        calls += found[0]
        at = found[1]


def _tagged(source: _Source, at: int) -> tuple[list[TextCall], int] | None:
    text = source.text
    if not text.startswith(_TAGS, at):
        return None
    if text.startswith(_OPEN, at):
        at = _skip(_SPACE, text, at + len(_OPEN))
    call, reached = _xml(source, at)
    found = ([call], reached) if call else _json(text, at)
    # The closing tag is often a stop word, which the server leaves out.
    if found:
        return found[0], _skip(_CALL_END, text, found[1])
    if not text.startswith(("{", "<function="), at):
        return None
    # What was read as its parameters is part of it, or each broken call could read the same again.
    closed = text.find(_CLOSE, reached)
    written = text[at:closed] if closed >= 0 else text[at:]
    name = _FUNCTION.match(written) or _NAMED.search(written)
    # With its tag, the text can never pass for valid arguments.
    end = _skip(_CALL_END, text, at + len(written))
    return [TextCall(name[1] if name else "", _OPEN + written)], end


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


def _xml(source: _Source, at: int) -> tuple[TextCall | None, int]:
    """The call, if it is well formed, and how far the text was read."""
    text, tools, last_end = source
    if not (function := _FUNCTION.match(text, at)):
        return None, at
    name, at = function[1], function.end()
    arguments: dict[str, Any] = {}
    while (parameter := _PARAMETER.match(text, at)) and parameter.end() <= last_end:
        closed = text.index(_PARAMETER_END, parameter.end())
        key, value = parameter[1], text[parameter.end() : closed].removesuffix("\n")
        arguments[key] = _typed(value, tools.get(name, {}), key)
        at = closed + len(_PARAMETER_END)
    end = _FUNCTION_END.match(text, at)
    return (TextCall(name, json.dumps(arguments)), end.end()) if end else (None, at)


def _typed(value: str, schema: Mapping[str, Any], key: str) -> Any:
    """XML has only text, so the schema must say that a value is something else."""
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        if schema["properties"][key]["type"] != "string":
            return json.loads(value)
    return value


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
