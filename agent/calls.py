"""Telling the tool calls in a reply's text from its prose, as it streams. No I/O.

Only its place tells a call from an example of one. A call is outside any code block and not in the
middle of a sentence, and the words before it do not present it as an example. The reply ends with
its calls: whatever the model writes next, it wrote without having seen their results.
"""

import re
from collections import Counter
from typing import Final, Self

from msgspec import Struct

from ..patterns import regex
from . import call_syntax
from .call_syntax import OPENING_WORDS, Schemas, TextCall, Written
from .intent import leads_to_a_call, leads_to_an_example
from .notations import Cursor

SENTENCE_GOES_ON: Final = regex(r" [a-z]|[.,;:)`'\"]")
"""After a tag or a call, this shows that it is being talked about."""

_CONTEXT: Final = 400
"""How much of a line is kept, to judge what follows it."""
_SHORT: Final = 4_000
"""Held text that is longer is read again only when it has grown by a share, to stay linear."""
_MAX_REPEATS: Final = 3
_DOUBT: Final = 300
"""How long prose may go on after a call, and still prove by a closing tag to be reasoning."""

_PROSE: Final = regex(r"\n|\s[^\S\n]*|.[^<\[{\n]*")
_FENCE: Final = regex(r"[ \t]*(?:```|~~~)")
_BREAK: Final = regex(r"(?:\A {0,3}|[.!:。](?<!e\.g\.)(?<!i\.e\.) ?)\Z")
_SPECIAL_TOKENS: Final = ("<|", "<｜", "[TOOL_")
_RESULT: Final = regex(
    r"[<\[][\w▁|｜]*(?:respon|result|output|observ)[\w▁|｜]*[>\]]|Observation:", re.IGNORECASE
)
_ENCLOSING: Final = ("call>", "calls>", "[", "{")
"""What comes after one of these is inside something."""


class ToolCallParser(Struct):
    """Passes a stream's prose on, and holds back what may be a call until that is known.

    However the stream is cut, the prose and the calls come out the same.
    """

    tools: Schemas
    calls: list[TextCall] = []
    """Known once the model has gone on past them, or the parser is closed."""
    _held: list[str] = []
    _held_size: int = 0
    _due: int = 0
    _holds_code: bool = False
    _line: str = ""
    _previous_line: str = ""
    """The last one that was not blank."""
    _is_fenced: bool = False

    @property
    def in_code(self) -> bool:
        """Whether the text so far ends in code, or in a call's arguments."""
        return self._holds_code or self._is_fenced or bool(self._line.count("`") % 2)

    def feed(self, piece: str) -> str:
        prose: list[str] = []
        for at in range(0, len(piece), _SHORT):
            self._held.append(piece[at : at + _SHORT])
            self._held_size += len(self._held[-1])
            if self._held_size >= self._due:
                prose.append(self.catch_up())
        return "".join(prose)

    def catch_up(self) -> str:
        """Read all that is held, now."""
        return self._sift(is_whole=False)

    def close(self) -> str:
        return self._sift(is_whole=True)

    def _sift(self, *, is_whole: bool) -> str:
        text, self._holds_code = "".join(self._held), False
        prose: list[str] = []
        while not self.calls and (found := _PROSE.match(text)):
            end = found.end()
            if self._may_be_a_call(text):
                run = _Run.read(text, self.tools)
                calls, is_sure = run.judge(self._line, self._previous_line)
                if not (is_sure or is_whole):
                    self._holds_code = run.cursor.ran_out or bool(text.count("```") % 2)
                    break
                if calls:
                    self.calls = calls
                    break
                end = run.length
            prose.append(self._pass(text[:end]))
            text = text[end:]
        size = 0 if self.calls else len(text)
        self._held, self._held_size = [text[:size]], size
        self._due = size + size // 32 if size > _SHORT else 0
        return "".join(prose)

    def _may_be_a_call(self, text: str) -> bool:
        if self.in_code:
            return False
        if _BREAK.search(self._line[-5:]) and text[0] in "<[{":
            return True
        if self._line[-1:].isalnum():
            # Nobody writes a special token against a word, but a model does.
            return any(token.startswith(text[: len(token)]) for token in _SPECIAL_TOKENS)
        if self._line.strip():
            return self._line[-1] == " " and text[0] in "<[" and leads_to_a_call(self._line)
        return self._line in "   " and _begins_like_a_call(text, self.tools)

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


class _Run(Struct):
    """Calls that follow one another."""

    cursor: Cursor
    written: list[Written] = []
    is_derailed: bool = False
    """The model broke a call or keeps making the same one, so what follows does not matter."""
    may_go_on: bool = True
    """What follows may yet prove to be another call, or a result."""

    @classmethod
    def read(cls, text: str, tools: Schemas) -> Self:
        cursor = Cursor(text)
        run = cls(cursor)
        counts: Counter[TextCall] = Counter()
        while not run.is_derailed and (written := call_syntax.read(cursor, tools)):
            run.written.append(written)
            counts.update(written.calls)
            repeats = len(run.written) > 1 and counts[written.calls[0]] >= _MAX_REPEATS
            run.is_derailed = written.is_broken or repeats
        rest = text[cursor.ahead() :]
        run.may_go_on = _begins_like_a_call(rest, tools) or "Observation:".startswith(rest)
        return run

    @property
    def length(self) -> int:
        """How much is prose if this is no call. Reading any of it again could take for ever."""
        return self.cursor.at if self.written else max(1, self.cursor.seen)

    def judge(self, line: str, previous_line: str) -> tuple[list[TextCall], bool]:
        """The calls, unless they are examples, and whether more text could change that."""
        cursor = self.cursor
        if not self.written:
            return [], cursor.is_sure
        rest = cursor.text[cursor.at :]
        calls = [call for written in self.written for call in written.calls]
        lead = line.strip() or previous_line
        has_result = bool(_RESULT.match(rest.lstrip()))
        is_plain = not (self.may_go_on or cursor.ran_out or len(rest) < 2)
        is_sure = cursor.is_sure or is_plain or has_result
        if SENTENCE_GOES_ON.match(rest) or not (has_result or self._is_meant(lead, line, rest)):
            return [], is_sure
        if self.is_derailed:
            return list(dict.fromkeys(calls)), is_sure
        return calls, is_sure and (has_result or not lead or len(rest) > _DOUBT)

    def _is_meant(self, lead: str, line: str, rest: str) -> bool:
        text = self.cursor.text
        is_fenced = text.startswith("```") and not text.startswith("```tool")
        if lead and (is_fenced or lead.rstrip().endswith(_ENCLOSING)):
            return leads_to_a_call(lead)
        stands_apart = not line.rstrip().endswith(":") or text.startswith(_SPECIAL_TOKENS)
        ends_the_reply = self.written[0].is_marked and stands_apart and not rest.strip()
        return ends_the_reply or not leads_to_an_example(lead)
