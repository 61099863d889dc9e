"""Telling the tool calls in a reply's text from its prose, as it streams. No I/O.

The words around a call are never read, since they can be in any language. A call in code, in a
quotation or with more of its sentence after it is prose. Any other is weighed by its form and its
place: one beyond doubt ends the reply, and a doubtful one stays in the prose, for the model to
confirm.
"""

import re
from collections import Counter
from enum import Enum, auto
from typing import Final, Self

from msgspec import Struct

from ...patterns import regex
from . import call_syntax
from .call_syntax import OPENING_WORDS, Schemas, TextCall, WrittenCalls
from .near_misses import tool_named
from .notations import Cursor

_CONTEXT: Final = 400
"""How many characters of a line are kept, to judge what follows it."""
_SHORT: Final = 4_000
"""Held text longer than this is read again only when it has grown by a share, to stay linear."""
_MAX_REPEATS: Final = 3

_PROSE: Final = regex(r"\n|\s[^\S\n]*|.[^<\[{\n]*")
_FENCE: Final = regex(r"[ \t]*(?:```|~~~)")
_STOPS: Final = (
    "!\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH EXCLAMATION MARK}\N{DEVANAGARI DANDA}"
    "\N{ARABIC FULL STOP}\N{ARMENIAN FULL STOP}\N{ETHIOPIC FULL STOP}"
)
_SENTENCE_END: Final = regex(rf"(?:(?<!\b\w)\.|[{_STOPS}])\s*\Z")
"""The end of a sentence. A full stop after a single letter is an abbreviation's."""
_BEFORE_A_CALL: Final = " .:\N{FULLWIDTH COLON}" + _STOPS
_SPECIAL_TOKENS: Final = ("<|", "<｜", "[TOOL_")
_RESULT: Final = regex(
    r"[<\[][\w▁|｜]*(?:respon|result|output|observ)[\w▁|｜]*[>\]]|Observation:", re.IGNORECASE
)


class Expectation(Struct, frozen=True):
    """What the state of the turn says about a call that is written as text."""

    is_native: bool = False
    """Whether the model has made native calls, and so has no need to write one out."""
    safe_tools: tuple[str, ...] = ()
    """The tools whose calls run in spite of a slight doubt."""


class _Reading(Enum):
    CALL = auto()
    DOUBTFUL = auto()
    PROSE = auto()


class ToolCallParser(Struct):
    """Passes a stream's prose on, and holds back what may be a call until that is known.

    However the stream is cut, the prose and the calls come out the same.
    """

    tools: Schemas
    expectation: Expectation = Expectation()
    calls: list[TextCall] = []
    """The reply's calls, known once the model has gone past them or the parser is closed."""
    doubtful: list[TextCall] = []
    """The first calls that may be examples. Their text is passed on as prose."""
    _held: list[str] = []
    _held_size: int = 0
    _due: int = 0
    _holds_code: bool = False
    _line: str = ""
    _previous_line: str = ""
    """The last line that was not blank."""
    _is_fenced: bool = False

    @property
    def in_code(self) -> bool:
        """Whether the text so far ends in code, or in a call's arguments."""
        return self._holds_code or self._is_fenced or bool(self._line.count("`") % 2)

    def feed(self, piece: str) -> str:
        """Take in a piece of the reply, and return the text that is now known to be prose."""
        prose: list[str] = []
        for at in range(0, len(piece), _SHORT):
            self._held.append(piece[at : at + _SHORT])
            self._held_size += len(self._held[-1])
            if self._held_size >= self._due:
                prose.append(self.catch_up())
        return "".join(prose)

    def catch_up(self) -> str:
        """Read all the held text now, and return what proves to be prose."""
        return self._sift(is_whole=False)

    def close(self) -> str:
        return self._sift(is_whole=True)

    def _sift(self, *, is_whole: bool) -> str:
        text, self._holds_code = "".join(self._held), False
        prose: list[str] = []
        while not self.calls and (found := _PROSE.match(text)):
            end = found.end()
            if self._may_be_a_call(text):
                run = _CallSequence.read(text, self.tools)
                if not (run.is_settled or is_whole):
                    self._holds_code = run.cursor.ran_out or bool(text.count("```") % 2)
                    break
                verdict = self._judge(run)
                if verdict is _Reading.CALL:
                    self.calls = run.calls
                    break
                if verdict is _Reading.DOUBTFUL:
                    self.doubtful = self.doubtful or run.calls
                end = run.length
            prose.append(self._pass(text[:end]))
            text = text[end:]
        size = 0 if self.calls else len(text)
        self._held, self._held_size = [text[:size]], size
        self._due = size + size // 32 if size > _SHORT else 0
        return "".join(prose)

    def _may_be_a_call(self, text: str) -> bool:
        line = self._line
        if self.in_code or line.lstrip().startswith(">"):
            return False
        if not line.strip():
            return line in "   " and _begins_like_a_call(text, self.tools)
        if line[-1].isalnum():
            # Nobody writes a special token against a word, but a model does.
            return any(token.startswith(text[: len(token)]) for token in _SPECIAL_TOKENS)
        return line[-1] in _BEFORE_A_CALL and text[0] in "<[{"

    def _judge(self, run: "_CallSequence") -> _Reading:
        if not run.written or (run.is_mid_sentence and not run.has_special_token):
            return _Reading.PROSE
        doubt = self._doubt(run)
        is_safe = all(
            written.is_broken or tool_named(call.name) in self.expectation.safe_tools
            for written in run.written
            for call in written.calls
        )
        return _Reading.CALL if doubt == 0 or (doubt == 1 and is_safe) else _Reading.DOUBTFUL

    def _doubt(self, run: "_CallSequence") -> int:
        """How far calls are from the way that models make them: 0 not at all, 1 slightly."""
        is_native = self.expectation.is_native
        is_own_markup = run.written[0].is_marked and not run.is_fenced
        if not (lead := self._line.strip() or self._previous_line):
            if run.has_prose_after:
                return 2 if run.is_fenced or run.is_mid_sentence or is_native else 1
            return int(is_native and not is_own_markup)
        if self.doubtful or run.is_fenced or run.has_prose_after:
            return 2
        signs = (
            not _SENTENCE_END.search(lead),
            bool(self._line.strip()) and not (run.has_special_token and self._line[-1] != " "),
            not is_own_markup,
            run.has_result,
            is_native,
        )
        return sum(signs)

    def _pass(self, prose: str) -> str:
        *lines, rest = (self._line + prose).split("\n")
        for line in filter(str.strip, lines):
            self._is_fenced ^= bool(_FENCE.match(line))
            self._previous_line = line[-_CONTEXT:]
        self._line = rest if len(rest) < 2 * _CONTEXT else rest[:_CONTEXT] + rest[-_CONTEXT:]
        return prose


def _begins_like_a_call(text: str, tools: Schemas) -> bool:
    words = (*"<[{", *OPENING_WORDS, *(f"{name}(" for name in tools))
    return any(word.startswith(text[: len(word)]) for word in words)


class _CallSequence(Struct):
    """Tool calls that follow one another in a reply's text."""

    cursor: Cursor
    written: list[WrittenCalls] = []
    repeats: bool = False
    """Whether the model keeps making the same call, so that what follows does not matter."""
    may_go_on: bool = True
    """Whether the text that follows may yet prove to be another call, or a result."""

    @classmethod
    def read(cls, text: str, tools: Schemas) -> Self:
        cursor = Cursor(text)
        run = cls(cursor)
        counts: Counter[TextCall] = Counter()
        while written := call_syntax.read(cursor, tools):
            run.written.append(written)
            counts.update(written.calls)
            run.repeats = len(run.written) > 1 and counts[written.calls[0]] >= _MAX_REPEATS
            if run.repeats or written.is_broken:
                break
        rest = text[cursor.ahead() :]
        run.may_go_on = _begins_like_a_call(rest, tools) or "Observation:".startswith(rest)
        return run

    @property
    def length(self) -> int:
        """How much text is prose if this is no call. Reading it again could take for ever."""
        return self.cursor.at if self.written else max(1, self.cursor.seen)

    @property
    def calls(self) -> list[TextCall]:
        calls = [call for written in self.written for call in written.calls]
        return list(dict.fromkeys(calls)) if self.repeats else calls

    @property
    def is_settled(self) -> bool:
        """Whether more text could change neither the calls nor what is known to follow them."""
        cursor = self.cursor
        if cursor.is_sure or not self.written:
            return cursor.is_sure
        return self.has_result or not (self.may_go_on or cursor.ran_out or len(self._rest) < 2)

    @property
    def is_fenced(self) -> bool:
        """Whether the calls are in an ordinary code block. A `tool_code` one is Gemma's markup."""
        return self.cursor.text.startswith("```") and not self.cursor.text.startswith("```tool")

    @property
    def has_special_token(self) -> bool:
        return self.cursor.text.startswith(_SPECIAL_TOKENS)

    @property
    def has_result(self) -> bool:
        """Whether the model goes on to invent what the calls return."""
        return bool(_RESULT.match(self._rest.lstrip()))

    @property
    def has_prose_after(self) -> bool:
        return bool(self._rest.strip()) and not (self.has_result or self.repeats)

    @property
    def is_mid_sentence(self) -> bool:
        return self.has_prose_after and bool(self._rest.partition("\n")[0].strip())

    @property
    def _rest(self) -> str:
        return self.cursor.text[self.cursor.at :]
