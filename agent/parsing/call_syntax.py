"""How the model families spell a tool call. No I/O, and no text makes it raise.

Most calls have one shape: markers, a name, the arguments in one of a few notations, and closers.
Or the name is in a JSON object with the arguments. The tables say what each part can look like.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final, NamedTuple, TypeAlias

import msgspec
from msgspec import Struct

from ...patterns import regex
from . import notations
from .near_misses import tool_named
from .notations import Cursor

Schemas: TypeAlias = Mapping[str, Mapping[str, Any]]
"""The JSON schema of each tool's arguments, by the tool's name."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return regex("|".join(f"(?:{pattern})" for pattern in patterns))


_NAME: Final = r"([A-Za-z_][\w.-]{0,127}+)"
_NOT_A_RESULT: Final = r"(?![^>\]\s]*(?i:respon|result|output))"
_CALL_WORD: Final = r"(?i:(?:tool|function)s?[_▁]?(?:call|use|code|prefix)|python_tag|start_action)"

_MARKER: Final = _any_of(
    # Qwen, DeepSeek, Kimi, GLM, Granite, LFM, Gemma, Llama, Command, MiniMax and more
    rf"<{_NOT_A_RESULT}(?![^>\s]*(?i:end))[\w:|｜]{{0,20}}?{_CALL_WORD}[\w▁|｜]{{0,30}}>",
    r"\[TOOL_(?:CALLS?|REQUEST)\]",  # Mistral
    r"<\|channel\|>(?:commentary|analysis)",  # gpt-oss
    r"functools(?=\[)",  # Phi
    r"```tool_(?:code|calls?)",  # Gemma
)
"""Markup after which the text is a tool call, whatever tool it names."""
_WEAK_MARKER: Final = _any_of(
    rf"<[|｜]{_NOT_A_RESULT}[\w▁]{{1,40}}[|｜]?>",
    rf"<{_NOT_A_RESULT}(?:\w{{1,20}}[_:]\w{{1,20}}|tool|function|action|call|invoke)>",
    rf"\[{_NOT_A_RESULT}(?:[A-Z]{{1,20}}_[A-Z_]{{1,20}}|TOOL|FUNCTION|CALL|ACTION)\]",
    r"Action:",  # ReAct
)
"""Markup after which the text is a tool call if it names a real tool."""
_MARKED_NAME: Final = _any_of(
    rf"<function={_NAME}>?",  # Qwen, Llama
    rf"""<[\w:｜]{{0,20}}(?:invoke|function|tool|tool_call) name=["']?{_NAME}["']?>""",
    rf"to={_NAME}",  # gpt-oss
)
_BARE_NAME: Final = _any_of(
    rf"(?:call:|function<｜tool▁sep｜>|print\()?{_NAME}(?::\d+)?",  # Gemma, DeepSeek, Kimi
    rf"<{_NAME}>",
)
_GLUE: Final = _any_of(
    r"\[CALL_ID\]\w*|\[ARGS\]",
    r"<\|channel\|>\w+|<[|｜](?![^>]*end)[\w▁]+[|｜]>",
    r"(?:```)?json|```|code\b",
    r"Action\b|Input:",
)
"""Markup between a tool's name and its arguments."""
_CLOSER: Final = _any_of(
    r"</[\w:｜]+>|<\w+\|>|\[(?:/|END_)[A-Z_]+\]",
    r"<[\w|｜▁]*(?i:end|suffix|/tool)[\w|｜▁]*>",
    r"\)",
)
_FENCE: Final = regex(r"```(?:json|xml)?(?![\w`])")
_FENCE_END: Final = regex(r"```(?![\w`])")
_LIST: Final = regex(r"\[")
_COMMA: Final = regex(r"[,;]")
_LIST_END: Final = regex(r"\]")
_OBJECT: Final = regex(r"\{")
_FIRST_KEY: Final = regex(
    r"""["'](?:name|type|id|function|tool\w*|action|arguments|parameters)["']"""
)
_NAMED: Final = regex(r"""["'](?:tool_)?name["']\s*:\s*["']([\w.-]+)["']""")
_BROKEN_END: Final = regex(rf"</[\w:]*{_CALL_WORD}s?>")

_MAX_MARKERS: Final = 8
_NAME_KEYS: Final = ("name", "tool_name", "tool", "function", "action")
_ARGUMENT_KEYS: Final = ("arguments", "parameters", "args", "input", "action_input", "tool_input")
_WRAPPER_KEYS: Final = ("function", "function_call", "tool_call", "tool_calls")

OPENING_WORDS: Final = ("Action:", "functools[", "functions.", "to=", "```")
"""The words that a tool call can begin with, besides a bracket or a tool's name."""


class TextCall(NamedTuple):
    """A tool call that a model wrote in its reply's text."""

    name: str
    arguments: str
    """The call's arguments as JSON, or as the model wrote them if the call is malformed."""


class WrittenCalls(NamedTuple):
    """The tool calls in one marker, list or code block of a reply."""

    calls: list[TextCall]
    is_marked: bool
    is_broken: bool = False


def read(cursor: Cursor, tools: Schemas) -> WrittenCalls | None:
    """Read the tool calls at the cursor, which only moves if there are some."""
    start = cursor.at
    written = _Reader(cursor, tools).read()
    if written is None:
        cursor.at = start
    return written


class _Reader(Struct):
    cursor: Cursor
    tools: Schemas
    _is_marked: bool = False
    _is_call: bool = False
    """Whether it is beyond doubt that a tool call was meant."""
    _name: str = ""

    def read(self) -> WrittenCalls | None:
        cursor, start = self.cursor, self.cursor.ahead()
        self._markers()
        try:
            calls = self._list() if cursor.take(_LIST) else self._item()
        except notations.UNREADABLE:
            return self._broken(start) if self._is_call else None
        cursor.skip(_CLOSER)
        # An odd number of them means that the call opened a code block.
        if cursor.text.count("```", start, cursor.at) % 2 and cursor.take(_FENCE_END):
            cursor.skip(_CLOSER)
        return WrittenCalls(calls, self._is_marked)

    def _markers(self) -> None:
        cursor = self.cursor
        for _ in range(_MAX_MARKERS):
            if self._names_a_tool(cursor.peek(_BARE_NAME)):
                return
            if cursor.take(_MARKER):
                self._is_marked = self._is_call = True
            elif cursor.take(_WEAK_MARKER):
                self._is_marked = True
            elif not cursor.take(_FENCE):
                return

    def _list(self) -> list[TextCall]:
        calls = self._item()
        while self.cursor.take(_COMMA) and not self.cursor.peek(_LIST_END):
            calls += self._item()
        if not self.cursor.take(_LIST_END):
            raise ValueError("the list is not closed")
        return calls

    def _item(self) -> list[TextCall]:
        return self._object() if self.cursor.peek(_OBJECT) else [self._named()]

    def _object(self) -> list[TextCall]:
        cursor, start = self.cursor, self.cursor.ahead()
        cursor.take(_OBJECT)
        if not (self._is_call or cursor.peek(_FIRST_KEY)):
            raise ValueError("this is other data")
        cursor.at = start
        try:
            given = notations.value(cursor)
        except notations.UNREADABLE:
            if named := _NAMED.search(cursor.text, start, cursor.at):
                self._name = named[1]
                self._is_call |= self._schema(self._name) is not None
            raise
        return self._unpack(given)

    def _unpack(self, given: object) -> list[TextCall]:
        fields = msgspec.convert(given, dict[str, Any])
        for inner in map(fields.get, _WRAPPER_KEYS):
            if inner and not isinstance(inner, str):
                items = msgspec.convert(inner if type(inner) is list else [inner], list[Any])
                return [call for item in items for call in self._unpack(item)]
        name = next((fields[key] for key in _NAME_KEYS if key in fields), None)
        arguments = next((fields[key] for key in _ARGUMENT_KEYS if key in fields), None)
        if name is None and len(fields) == 1 and self._schema(*fields) is not None:
            [(name, arguments)] = fields.items()
        if not isinstance(name, str) or (arguments is None and not self._is_marked):
            raise ValueError("this is other data")
        if arguments is None:
            arguments = {key: fields[key] for key in fields if key not in _NAME_KEYS}
        self._admit(name)
        return [_call(name, arguments)]

    def _named(self) -> TextCall:
        cursor = self.cursor
        if found := cursor.take(_MARKED_NAME):
            self._is_marked = True
            self._is_call |= found[0].startswith("<")
        elif not (found := cursor.take(_BARE_NAME)):
            self._is_call = bool(self._name)
            raise ValueError("there is no name")
        name, was_call = _name_in(found), self._is_call
        self._admit(name)
        if self._is_marked:
            cursor.skip(_GLUE)
        properties: notations.Properties = (self._schema(name) or {}).get("properties") or {}
        for first, notation in notations.NOTATIONS.items():
            if cursor.peek(first):
                return _call(name, notation(cursor, properties))
        # With no arguments, only a real name tells a call from a word after a marker.
        self._is_call &= not was_call or self._schema(name) is not None or "<" in found[0]
        raise ValueError("there are no arguments")

    def _admit(self, name: str) -> None:
        if not (self._is_call or self._schema(name) is not None):
            raise ValueError("there is no such tool")
        self._name = name
        self._is_call |= self._is_marked

    def _broken(self, start: int) -> WrittenCalls:
        """A malformed call, which takes the rest of the text unless a closing tag ends it."""
        cursor = self.cursor
        with suppress(ValueError):
            cursor.until(_BROKEN_END)
        # With a tag before it, the text can never pass for valid arguments.
        written = "<tool_call>" + cursor.text[start : cursor.at].removeprefix("<tool_call>")
        name = self._name.encode(errors="replace").decode()
        return WrittenCalls([TextCall(name, written)], self._is_marked, is_broken=True)

    def _names_a_tool(self, found: re.Match[str] | None) -> bool:
        return found is not None and self._schema(_name_in(found)) is not None

    def _schema(self, name: str) -> Mapping[str, Any] | None:
        return self.tools.get(name, self.tools.get(tool_named(name.rpartition(".")[2])))


def _name_in(found: re.Match[str]) -> str:
    return found[found.lastindex or 0]


def _call(name: str, given: object) -> TextCall:
    arguments = given if isinstance(given, str) else json.dumps(given or {})
    # An escape can spell half a surrogate pair, which could be neither logged nor sent.
    (name + arguments).encode()
    return TextCall(name, arguments)
