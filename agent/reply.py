"""Putting a model's reply together from the chunks of a stream. No I/O."""

from typing import Any, Final, Literal

import msgspec
from msgspec import Struct, field

from ..events import Delta
from .calls import ToolCallParser
from .repetition import LoopDetector

_OPEN: Final = "<think>"
_CLOSE: Final = "</think>"
_MAX_CHARS: Final = 4_000_000
_MAX_COST: Final = 1e12
_MAX_CALLS: Final = 1_000
_MAX_BLANKS: Final = 1_000
"""How much blank text may come before a tag that opens the reply."""


class _Function(Struct):
    name: str | None = None
    arguments: Any = None
    """JSON text by the standard, but some servers send the object itself."""


class _Fragment(Struct):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None


class _Part(Struct):
    text: str = ""


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Fragment] | None = None


class _Choice(Struct):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None


class Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    cost: Any = None

    @property
    def cost_usd(self) -> float | None:
        """Most servers that give a cost give a number, and some a table with a total."""
        match self.cost:
            case (int(cost) | float(cost)) | {"total_cost": int(cost) | float(cost)} if (
                0 <= cost <= _MAX_COST
            ):
                return cost
            case _:
                return None

    @property
    def read(self) -> int:
        """The prompt's tokens. If more were cached than counted, the count left them out."""
        counted = self.prompt_tokens or 0
        cached = (self.prompt_tokens_details or _Details()).cached_tokens or 0
        return counted + cached if cached > counted else counted


class Chunk(Struct):
    """One event of a stream, or the whole of a response that was not streamed."""

    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: Any = None
    system_fingerprint: Any = None


class Call(Struct):
    """A tool call as the model wrote it."""

    name: str
    arguments: str = ""
    index: int | None = None
    id: str | int | None = None
    repeats: bool = False
    """It opened with the name, index and id of the call before it."""


class Reply(Struct):
    agent: str
    parser: ToolCallParser
    finish: str | None = None
    usage: Usage | None = None
    size: int = 0
    _calls: list[Call] = []
    _deltas: list[Delta] = []
    _loops: LoopDetector = field(default_factory=LoopDetector)
    _phase: Literal["opening", "thinking", "thought", "answering"] = "opening"
    _held: str = ""
    """Text that may yet prove to be the start of a tag."""

    @property
    def text(self) -> str:
        said = "".join(delta.text for delta in self._deltas if not delta.reasoning)
        return self._loops.once(said).rstrip()

    @property
    def reasoning(self) -> str:
        return "".join(delta.text for delta in self._deltas if delta.reasoning).strip()

    @property
    def calls(self) -> list[Call]:
        """A server that parsed the calls may have left their text in as well."""
        if self.rambles:
            return []
        native = [call for call in self._calls if call.arguments or not call.repeats]
        return native or [Call(*call) for call in self.parser.calls]

    @property
    def begun(self) -> bool:
        return bool(self.size or self._calls)

    @property
    def rambles(self) -> bool:
        return bool(self._loops.period)

    @property
    def is_over(self) -> bool:
        """Whether the rest of the stream is not worth waiting for."""
        return self.rambles

    @property
    def runs_away(self) -> bool:
        return self.size > _MAX_CHARS or len(self._calls) > _MAX_CALLS

    def add(self, chunk: Chunk) -> list[Delta]:
        """Take in a chunk, and return what there is to show of it."""
        known = len(self._deltas)
        self.usage = chunk.usage or self.usage
        for choice in (chunk.choices or [])[:1]:
            self.finish = choice.finish_reason or self.finish
            message = choice.delta or choice.message or _Message()
            content = message.content or message.refusal or ""
            text = content if isinstance(content, str) else "".join(part.text for part in content)
            reasoning = message.reasoning_content or message.reasoning or ""
            self.size += len(text) + len(reasoning)
            self._emit(reasoning, reasoning=True)
            self._add_text(self._loops.feed(text))
            for place, fragment in enumerate(message.tool_calls or []):
                self._add_fragment(fragment, fragment.index if choice.delta else place)
                if self.runs_away:
                    break
        return self._deltas[known:]

    def close(self) -> list[Delta]:
        known = len(self._deltas)
        self._emit(self._held, reasoning=self._phase == "thinking")
        self._held = ""
        if rest := self.parser.close():
            self._deltas.append(Delta(self.agent, rest))
        return self._deltas[known:]

    def _emit(self, text: str, *, reasoning: bool) -> None:
        if text := text if reasoning else self.parser.feed(text):
            self._deltas.append(Delta(self.agent, text, reasoning))

    def _add_text(self, text: str) -> None:
        """Only a tag that opens the reply marks reasoning. A later one is being talked about."""
        text, self._held = self._held + text, ""
        if self._phase == "opening":
            start = text.lstrip()
            if len(text) - len(start) > _MAX_BLANKS:
                self._phase = "thought"
            elif start.startswith(_OPEN):
                self._phase, text = "thinking", start.removeprefix(_OPEN)
            elif _OPEN.startswith(start):
                self._held = text
                return
            else:
                self._phase = "thought"
        if self._phase == "thinking":
            thought, closed, text = text.partition(_CLOSE)
            if closed:
                self._phase = "thought"
            elif (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
                thought, self._held = thought[:at], thought[at:]
            self._emit(thought, reasoning=True)
        if self._phase == "thought" and (text := text.lstrip("\r\n")):
            self._phase = "answering"
        self._emit(text, reasoning=False)

    def _add_fragment(self, fragment: _Fragment, index: int | None) -> None:
        """Servers reuse and omit both index and id, so neither alone tells two calls apart."""
        function = fragment.function or _Function()
        name, given = function.name or "", function.arguments
        arguments = given if isinstance(given, str) else _encode(given)
        self.size += len(arguments)

        at_index = [call for call in self._calls if index in (None, call.index)]
        with_id = [call for call in at_index if fragment.id in (None, "", call.id)]
        call = next(reversed(with_id if name else with_id or at_index), None)
        if call is None or (name and call.name and (name != call.name or _is_whole(call))):
            call = Call("", "", index, fragment.id, repeats=bool(call and call.name == name))
            self._calls.append(call)
            self.size += len(str(fragment.id or ""))
        if not call.name:
            call.name = name
            self.size += len(name)
        call.arguments += arguments


def _encode(value: Any) -> str:
    return "" if value is None else msgspec.json.encode(value).decode()


def _is_whole(call: Call) -> bool:
    try:
        msgspec.json.decode(call.arguments, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
