"""Sorting a reply's text into reasoning and answer, by the tags left in it. No I/O."""

import re
from typing import Final

from msgspec import Struct

from ...events import Delta
from ...patterns import regex
from .calls import ToolCallParser

_THINKING: Final = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|>",
}
_FRAMING: Final = {
    "<|end|>": "\n",
    "<|start|>assistant": "",
    "<|channel|>final<|message|>": "",
    "<|channel|>commentary<|message|>": "",
    "<|START_RESPONSE|>": "",
    "<|begin_of_solution|>": "",
}
"""Tags around the parts of a reply, and what stands in for each."""
_TURN_ENDS: Final = (
    *("<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>"),
    *("<|return|>", "<|call|>", "<|user|>", "<|observation|>", "<end_of_turn>", "<turn|>"),
    *("<|END_RESPONSE|>", "<|END_OF_TURN_TOKEN|>", "<|end_of_solution|>", "<eos>", "</s>"),
    "<｜end▁of▁sentence｜>",
)
_PAIRS: Final = {**_THINKING, "<s>": "</s>"}
_TAGS: Final = (*_PAIRS, *_PAIRS.values(), *_FRAMING, *_TURN_ENDS)
_TAG: Final = regex("|".join(map(re.escape, _TAGS)))
_BEGINNINGS: Final = frozenset(tag[:size] for tag in _TAGS for size in range(1, len(tag)))
_LONGEST: Final = max(map(len, _TAGS))
_SENTENCE_GOES_ON: Final = regex(r" [a-z]|[.,;:)`'\"]")
"""Text after a tag which shows that the tag is only being talked about."""


class ReasoningSplitter(Struct):
    """Splits a streamed reply into reasoning and answer, by tags such as `<think>`.

    Only a tag that opens the reply starts reasoning: a later one is being talked about. Some
    templates open the tag themselves, so a closing tag alone makes reasoning of all before it.
    """

    agent: str
    parser: ToolCallParser
    _answer: list[str] = []
    _reasoning: list[str] = []
    _fresh: list[Delta] = []
    _held: str = ""
    """Text that may yet prove to be a tag."""
    _written: list[str] = []
    """The text that the tool call parser was given."""
    _blanks: list[str] = []
    _closer: str = ""
    """The tag that ends the reasoning in progress."""
    _mentioned: set[str] = set()
    _has_ended: bool = False
    _overran: bool = False

    @property
    def answer(self) -> str:
        return "".join(self._answer)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    @property
    def is_over(self) -> bool:
        """Whether the model has gone on past its calls, or past the end of its turn."""
        return self._overran or bool(self.parser.calls)

    def feed(self, text: str, *, is_last: bool = False) -> list[Delta]:
        text, at = self._held + text, 0
        sure = len(text) if is_last else _unfinished_tag(text)
        for found in _TAG.finditer(text):
            after = text[found.end() : found.end() + 2]
            if after in ("", " ") and not is_last:
                sure = found.start()
                break
            self._write(text[at : found.start()])
            self._heed(found[0], after)
            at = found.end()
        self._write(text[at:sure])
        self._held = text[max(at, sure) :]
        if is_last:
            self._say(self.parser.close())
        fresh, self._fresh = self._fresh, []
        return fresh

    def _heed(self, tag: str, after: str) -> None:
        if self._closer:
            if tag == self._closer:
                self._closer = ""
            else:
                self._write(tag)
            return
        self._say(self.parser.catch_up())
        if self._has_ended or self.parser.calls:
            return
        if tag in _THINKING and not self._written:
            self._closer = _THINKING[tag]
            self._blanks.clear()
        elif tag in _PAIRS or self._is_quoted(tag, after):
            self._mentioned.add(_PAIRS.get(tag, ""))
            self._write(tag)
        elif tag in _FRAMING:
            self._write(_FRAMING[tag])
        elif tag in _TURN_ENDS:
            self._has_ended = True
        else:
            self._rethink()

    def _is_quoted(self, tag: str, after: str) -> bool:
        before = self._written[-1][-1] if self._written else ""
        in_a_sentence = before in (*" \"'(",) and bool(_SENTENCE_GOES_ON.match(after))
        return in_a_sentence or tag in self._mentioned or self.parser.in_code

    def _rethink(self) -> None:
        """Turn all that was taken for the answer, calls included, into reasoning."""
        if self._answer:  # It cannot be taken back from a terminal.
            self._fresh.append(Delta(self.agent, "\n\n"))
        self._think("".join(self._written))
        self._answer, self._written = [], []
        self.parser = ToolCallParser(self.parser.tools, self.parser.expectation)

    def _write(self, text: str) -> None:
        if self._has_ended:
            self._overran |= bool(text.strip())
        elif self._closer:
            self._think(text)
        elif not (self._written or text.strip()):
            self._blanks.append(text)
        elif text:
            if not self._written:
                text, self._blanks = ("".join(self._blanks) + text).lstrip("\r\n"), []
            self._written.append(text)
            self._say(self.parser.feed(text))

    def _think(self, text: str) -> None:
        if text:
            self._reasoning.append(text)
            self._fresh.append(Delta(self.agent, text, reasoning=True))

    def _say(self, text: str) -> None:
        if text:
            self._answer.append(text)
            self._fresh.append(Delta(self.agent, text))


def _unfinished_tag(text: str) -> int:
    places = range(max(0, len(text) - _LONGEST), len(text))
    return next((at for at in places if text[at:] in _BEGINNINGS), len(text))
