"""What a server sends with a tool call and wants back with it: reasoning, and signatures. No I/O.

It is held for one attempt, so it goes to no other agent. In later turns a blank stands in for it,
except on a local llama.cpp: a template that keeps earlier thinking would have to read all again.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Final, TypeAlias, cast

import msgspec
from msgspec import Struct

from ...agent.messages import ChatMessage
from ...core.state.as_sent import Reasoned
from ...events import Entry, Used
from ...patterns import regex
from .protocols.base import LAYOUT

_Fields: TypeAlias = dict[str, Any]

_PASSED_BACK: Final = regex(r"reasoning|thinking|thought|signature|extra_content")
_DEMANDED: Final = regex(r"missing|required|must be (passed|provided|sent|included)")
_STALE: Final = regex(r"invalid\W+signature|cannot be modified|invalid_encrypted_content")
_STANDARD: Final = ("index", "id", "type", "function")
_MAX_CHARS: Final = 64_000_000
_BLANK: Final = {"reasoning_content": " "}
_UNSIGNED: Final = {
    "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
}
"""What Gemini takes for a tool call whose signature is not at hand."""


class _Passback(Struct):
    message: _Fields = {}
    call: _Fields = {}


class _PassbackChoice(Struct):
    delta: _Fields | None = None
    message: _Fields | None = None


class _PassbackChunk(Struct):
    choices: list[_PassbackChoice] | None = None


class PassbackCollector:
    """Collects the fields of one streamed reply that go back with its tool calls."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[Any]] = {}
        self._calls: list[_Fields] = []
        self._size = 0

    def add(self, data: str) -> None:
        """Take in an event that is known to be a well-formed chunk."""
        self._size += len(data)
        choices = msgspec.json.decode(data, type=_PassbackChunk).choices
        if not choices or self._size > _MAX_CHARS:
            return
        said = choices[0].delta or choices[0].message or {}
        for key, value in said.items():
            if value and _PASSED_BACK.search(key):
                self._pieces.setdefault(key, []).append(value)
        for fragment in cast("list[_Fields]", said.get("tool_calls") or []):
            function: _Fields = fragment.get("function") or {}
            if function.get("name") or not self._calls:
                self._calls.append({})
            self._calls[-1] |= {k: v for k, v in fragment.items() if v and k not in _STANDARD}

    def passback(self) -> list[_Passback]:
        """The fields for each call. The message's own fields go with the first."""
        message = {key: _joined(pieces) for key, pieces in self._pieces.items()}
        first, *others = self._calls or [{}]
        return [_Passback(message, first), *(_Passback({}, call) for call in others)]


class ReasoningPassback:
    """Puts each reply's reasoning and signatures back on its tool calls in later requests."""

    def __init__(self, agent: str = "", history: Iterable[Entry] = ()) -> None:
        calls = (entry for entry in history if isinstance(entry, Used) and entry.agent == agent)
        self._by_call = {used.call: _Passback(_BLANK if used.reasoned else {}) for used in calls}
        self._waiting: list[_Passback] = []
        self._stand_in = _Passback()
        self._refused = self._has_recalled = False

    def recall(self, history: Iterable[Entry]) -> None:
        """Give the calls of earlier turns just the reasoning that they were first sent with."""
        for used in () if self._has_recalled else history:
            if isinstance(used, Used):
                said = {"reasoning_content": used.reasoning} if isinstance(used, Reasoned) else {}
                self._by_call[used.call] = _Passback(said)
        self._has_recalled = True

    def expect(self, collected: PassbackCollector, redact: Callable[[Used], Used]) -> None:
        """Keep a reply's fields, redacted, for the calls that are new in the next request."""
        passback = collected.passback()
        # A scanner finds keys in ciphertext, so the layout is judged by its words in other fields.
        layout = passback[0].message.pop(LAYOUT, None)
        as_call = Used("", "", "", "", msgspec.json.encode(passback).decode(), "")
        self._waiting = msgspec.json.decode(redact(as_call).arguments, type=list[_Passback])
        if layout and self._waiting[0].message == passback[0].message:
            self._waiting[0].message[LAYOUT] = layout  # Signed thinking goes whole, or not at all.

    def attach(self, messages: Sequence[ChatMessage]) -> list[_Fields]:
        attached: list[_Fields] = msgspec.to_builtins(list(messages))
        for message in attached:
            for at, call in enumerate(message.get("tool_calls", ())):
                if call["id"] not in self._by_call:
                    self._by_call[call["id"]] = (
                        self._waiting.pop(0) if self._waiting else _Passback()
                    )
                passback = _Passback() if self._refused else self._by_call[call["id"]]
                if at == 0:
                    message.update(self._stand_in.message | passback.message)
                call.update(self._stand_in.call | passback.call)
        return attached

    def mend(self, complaint: str) -> None:
        """After a server's complaint about earlier reasoning, add a stand-in or send it none."""
        if _STALE.search(complaint):
            # A signature can cover all before it, which a compaction changes. Later ones will hold.
            self._by_call = {call: _Passback() for call in self._by_call}
        elif not _PASSED_BACK.search(complaint):
            return
        elif not _DEMANDED.search(complaint):
            self._refused = True
        elif "signature" in complaint:
            self._stand_in.call = _UNSIGNED
        else:
            self._stand_in.message = _BLANK


def _joined(pieces: list[Any]) -> Any:
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, list) for piece in pieces):
        return _blocks(block for piece in pieces for block in piece)
    return pieces[-1]


def _blocks(fragments: Iterable[Any]) -> list[Any]:
    """Join the fragments of each `reasoning_details` block, as its signature covers all."""
    blocks: list[Any] = []
    for fragment in fragments:
        match blocks[-1:], fragment:
            case [{"type": kind} as last], {"type": "reasoning.text" | "reasoning.summary"} if (
                kind == fragment["type"] and last.get("index") == fragment.get("index")
            ):
                key = kind.removeprefix("reasoning.")
                text = f"{last.get(key) or ''}{fragment.get(key) or ''}"
                last |= {k: v for k, v in fragment.items() if v} | {key: text}
            case _:
                blocks.append(fragment)
    return blocks
