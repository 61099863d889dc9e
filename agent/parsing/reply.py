"""Putting a model's reply together from the chunks of a stream, and noticing a loop. No I/O.

Only an exact repeat counts, since the rows of a table and the lines of a file differ somewhere.
Data can honestly repeat for a while, so it gets far more room than a sentence does.
"""

from collections.abc import Callable, Iterator
from typing import Any, Final

import msgspec
from msgspec import Struct

from ...events import Delta
from ...patterns import regex
from .calls import ToolCallParser
from .reasoning import ReasoningSplitter

_STEP: Final = 500
"""A reply is searched for a loop after every so many characters, however it was chunked."""
_SPANS: Final = (2_000, 4_000, 8_000, 16_000, 32_000)
_DATA_SPAN: Final = 16_000
_MIN_REPEATS: Final = 4
_SENTENCE: Final = regex(r"[^\W\d] [^\W\d]{1,30}[.!?:,]\s|。")


_MAX_CHARS: Final = 4_000_000
_MAX_COST: Final = 1e12
_MAX_CALLS: Final = 1_000
_MAX_REASONING_CHARS: Final = 200_000


class _FunctionDelta(Struct):
    name: str | None = None
    arguments: Any = None
    """A call's arguments: JSON text by the standard, but some servers send the object."""


class _Fragment(Struct):
    index: int | None = None
    id: str | int | None = None
    function: _FunctionDelta | None = None


class _ContentPart(Struct):
    text: str = ""


class _MessageDelta(Struct):
    content: str | list[_ContentPart] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_Fragment] | None = None


class _ChunkChoice(Struct):
    delta: _MessageDelta | None = None
    message: _MessageDelta | None = None
    finish_reason: str | None = None


class _Details(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class TokenUsage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    cost: Any = None

    @property
    def cost_usd(self) -> float | None:
        """The request's cost, which most servers give as a number and some in a table."""
        match self.cost:
            case (int(cost) | float(cost)) | {"total_cost": int(cost) | float(cost)} if (
                0 <= cost <= _MAX_COST
            ):
                return cost
            case _:
                return None

    @property
    def cache(self) -> tuple[int, int]:
        """The prompt's tokens that were read from the server's cache, and those written to it."""
        details = self.prompt_tokens_details or _Details()
        return details.cached_tokens or 0, details.cache_write_tokens or 0

    @property
    def read(self) -> int:
        """The prompt's tokens. If more were cached than counted, the count left them out."""
        counted, (cached, _) = self.prompt_tokens or 0, self.cache
        return counted + cached if cached > counted else counted


class _Timings(Struct):
    """llama.cpp's running counts, which are all there is of a stream that is closed early."""

    prompt_n: int = 0
    cache_n: int = 0
    predicted_n: int | None = None

    @property
    def usage(self) -> TokenUsage | None:
        read = self.prompt_n + self.cache_n
        return TokenUsage(read, self.predicted_n) if read > 0 else None


class Chunk(Struct):
    """One event of a stream, or the whole of a response that was not streamed."""

    choices: list[_ChunkChoice] | None = None
    usage: TokenUsage | None = None
    timings: _Timings | None = None
    error: Any = None
    system_fingerprint: Any = None


class ModelCall(Struct):
    """A tool call as the model wrote it."""

    name: str
    arguments: str = ""
    index: int | None = None
    id: str | int | None = None
    repeats: bool = False
    """Whether this call opened with the name, index and id of the call before it."""


class Reply:
    """A model's reply, put together from the chunks of a stream."""

    def __init__(self, agent: str, parser: ToolCallParser) -> None:
        self.agent = agent
        self.finish: str | None = None
        self.size = 0
        self._usage: TokenUsage | None = None
        self._timings = _Timings()
        self._calls: list[ModelCall] = []
        self._content = ReasoningSplitter(agent, parser)
        self._thoughts: list[str] = []
        """Reasoning that the server sent apart from the text."""
        self._thoughts_size = 0
        self._text_loop, self._thought_loop = _LoopDetector(), _LoopDetector()
        self._argument_loop = _LoopDetector()

    @property
    def text(self) -> str:
        return self._text_loop.once(self._content.answer).rstrip()

    @property
    def reasoning(self) -> str:
        apart = self._thought_loop.once("".join(self._thoughts))
        return (apart + self._text_loop.once(self._content.reasoning)).strip()

    @property
    def usage(self) -> TokenUsage | None:
        return self._usage or self._timings.usage

    @property
    def calls(self) -> list[ModelCall]:
        """The reply's tool calls. Native ones win, as a server may leave their text in too."""
        if self.rambles:
            return []
        native = [call for call in self._calls if call.arguments or not call.repeats]
        return native or [ModelCall(*call) for call in self._content.parser.calls]

    @property
    def doubtful_calls(self) -> list[ModelCall]:
        """The calls in the text that may be examples, and so run only if they are confirmed."""
        return [] if self.rambles else [ModelCall(*call) for call in self._content.parser.doubtful]

    @property
    def is_native(self) -> bool:
        return bool(self._calls)

    @property
    def begun(self) -> bool:
        return bool(self.size or self._calls)

    @property
    def rambles(self) -> bool:
        """Whether the model is caught in a loop, or thinks without end."""
        loops = (self._text_loop, self._thought_loop, self._argument_loop)
        return any(loop.period for loop in loops) or self._thoughts_size > _MAX_REASONING_CHARS

    @property
    def is_over(self) -> bool:
        """Whether the rest of the stream is not worth waiting for.

        After a native call there may be another, and after the finish only the usage.
        """
        return self.rambles or (self._content.is_over and not (self._calls or self.finish))

    @property
    def runs_away(self) -> bool:
        return self.size > _MAX_CHARS or len(self._calls) > _MAX_CALLS

    def add(self, chunk: Chunk) -> list[Delta]:
        """Take in a chunk, and return what there is to show of it."""
        pieces: list[Delta] = []
        self._usage = chunk.usage or self._usage
        self._timings = chunk.timings or self._timings
        for choice in (chunk.choices or [])[:1]:
            self.finish = choice.finish_reason or self.finish
            message = choice.delta or choice.message or _MessageDelta()
            content = message.content or message.refusal or ""
            text = content if isinstance(content, str) else "".join(part.text for part in content)
            reasoning = message.reasoning_content or message.reasoning or ""
            self.size += len(text) + len(reasoning)
            pieces += *self._add_thought(reasoning), *self._add_text(text)
            for place, fragment in enumerate(message.tool_calls or []):
                self._add_fragment(fragment, fragment.index if choice.delta else place)
                if self.runs_away:
                    break
        self._thoughts_size += sum(len(piece.text) for piece in pieces if piece.reasoning)
        return pieces

    def close(self) -> list[Delta]:
        pieces = self._content.feed("", is_last=True)
        return [] if self.rambles else pieces

    def _add_thought(self, text: str) -> Iterator[Delta]:
        for part in self._thought_loop.watch(text, is_data=lambda: False):
            self._thoughts.append(part)
            yield Delta(self.agent, part, reasoning=True)

    def _add_text(self, text: str) -> Iterator[Delta]:
        content = self._content
        for part in self._text_loop.watch(text, is_data=lambda: content.parser.in_code):
            yield from content.feed(part)
            if content.is_over:
                return

    def _add_fragment(self, fragment: _Fragment, index: int | None) -> None:
        """Add a piece to its tool call. Servers reuse and omit both index and id, so both count."""
        function = fragment.function or _FunctionDelta()
        name, given = function.name or "", function.arguments
        arguments = given if isinstance(given, str) else _encode(given)
        self.size += len(arguments)

        at_index = [call for call in self._calls if index in (None, call.index)]
        with_id = [call for call in at_index if fragment.id in (None, "", call.id)]
        call = next(reversed(with_id if name else with_id or at_index), None)
        if call is None or (name and call.name and (name != call.name or _is_whole(call))):
            call = ModelCall("", "", index, fragment.id, repeats=bool(call and call.name == name))
            self._calls.append(call)
            self.size += len(str(fragment.id or ""))
        if not call.name:
            call.name = name
            self.size += len(name)
        call.arguments += "".join(self._argument_loop.watch(arguments, is_data=lambda: True))


def _encode(value: Any) -> str:
    return "" if value is None else msgspec.json.encode(value).decode()


def _is_whole(call: ModelCall) -> bool:
    try:
        msgspec.json.decode(call.arguments, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


class _LoopDetector(Struct):
    """Notices when streamed text keeps repeating itself exactly."""

    period: int = 0
    """The length of the text that repeats, or 0 while none does."""
    _recent: str = ""
    _fresh: str = ""

    def watch(self, text: str, is_data: Callable[[], bool]) -> Iterator[str]:
        """Pass the text on in pieces, until a loop is found. `is_data` is asked between them."""
        at = 0
        while at < len(text) and not self.period:
            piece = text[at : at + _STEP - len(self._fresh)]
            yield piece
            at += len(piece)
            self._fresh += piece
            if len(self._fresh) == _STEP:
                self._recent, self._fresh = (self._recent + self._fresh)[-_SPANS[-1] :], ""
                self.period = _period(self._recent, is_data=is_data())

    def once(self, text: str) -> str:
        """The text, with the repeats that end it left out."""
        period, end = self.period, len(text)
        while period and end > period and text[end - 1] == text[end - 1 - period]:
            end -= 1
        return text[:end] if len(text) - end >= period else text


def _period(text: str, *, is_data: bool) -> int:
    for span in (span for span in _SPANS if span <= len(text)):
        tail = text[-span:]
        period = tail.find(tail[: span // 2], 1)
        repeats = 0 < period <= span // _MIN_REPEATS and tail.endswith(tail[:-period])
        if repeats and (span >= _DATA_SPAN or (not is_data and _is_speech(tail[: 2 * period]))):
            return period
    return 0


def _is_speech(text: str) -> bool:
    return "|" not in text and bool(_SENTENCE.search(text))
