"""The texts that logs show to have left, each once, and a count of what they cannot show.

A request to a model repeats the conversation. So its messages are first told apart by their bytes,
and only a new one is parsed. What is remembered of the old ones is a hash.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Final, NamedTuple, cast

import msgspec

from .... import events as ev
from ....core.request_bodies import Bodies, strings_in, texts_in, unpacked
from ....textfile import is_text
from ..logs import Log

_MAX_CALL_CHARS: Final = 1000
_CALL_IDS: Final = ("tool_use_id", "tool_call_id", "call_id", "call", "id")
"""The keys that tie a tool's result to its call, in the models' APIs and in sayso's events."""
_ARGUMENTS: Final = ("input", "arguments", "function")
_ATTACHMENTS: Final = ("image", "image_url", "input_image", "document", "input_file")


class SentPassage(NamedTuple):
    destination: str
    text: str
    call: str = ""
    """The start of the tool call that the text is the result of, or a part of."""


class PassageReader:
    def __init__(self) -> None:
        self.unseen = Counter[str]()
        """How much has left that cannot be searched, by its kind."""
        self._seen: set[int] = set()
        self._calls: dict[str, str] = {}

    def sent_by(self, log: Log) -> Iterator[SentPassage]:
        """The new passages of a log's requests and chat messages."""
        bodies, self._calls = Bodies(), {}
        for record in log.records():
            match event := record.event:
                case ev.RequestSent() | ev.ChatSent() if record.erased:
                    self.unseen["requests with no content left"] += 1
                case ev.RequestSent():
                    self.unseen["the queries of requests"] += event.line.endswith("?")
                    yield from self._in_request(event.destination, record.seq, event, bodies)
                case ev.ChatSent():
                    yield from self._in_value(event.destination, event.text)
                case ev.TunnelOpened():
                    self.unseen[f"tunnels to {event.destination}"] += 1
                case ev.EgressStarted(measured=False):
                    self.unseen[f"unmeasured handoffs and calls to {event.destination}"] += 1
                case _:
                    pass

    def pushed_of(self, log: Log, archive: str, contents: int, until: str) -> Iterator[SentPassage]:
        """The passages of a log's content that an archive got.

        A push records how many events' content went, but not which. So that is known only if it
        was all that the log then had.
        """
        if contents < sum(bool(row.content) and row.at <= until for row in log.rows()):
            self.unseen[f"logs pushed to {archive} with a part of their content"] += 1
            return
        bodies, self._calls = Bodies(), {}
        for record in log.records():
            if record.at > until:
                return
            if isinstance(event := record.event, ev.RequestSent):
                yield from self._in_request(archive, record.seq, event, bodies)
            else:
                yield from self._in_value(archive, msgspec.to_builtins(event))

    def _in_request(
        self, destination: str, seq: int, request: ev.RequestSent, bodies: Bodies
    ) -> Iterator[SentPassage]:
        try:
            if (body := bodies.unpack(seq, request)) is None:
                raise ValueError("the body that it builds on is gone")
            body = unpacked(body, request.encoding)
            if (parts := _parts_of_model_request(body)) is None:
                self.unseen["requests that are not text"] += not is_text(body)
                yield from self._new(destination, texts_in(body), "")
            for part in map(bytes, parts or ()):
                if self._is_new(destination, part):
                    yield from self._in_value(destination, json.loads(part))
        except (ValueError, RecursionError):
            self.unseen["requests that cannot be unpacked"] += 1

    def _in_value(self, destination: str, value: object, call: str = "") -> Iterator[SentPassage]:
        match value:
            case str():
                yield from self._new(destination, strings_in(value), call)
            case list() | tuple():
                for item in cast(Iterable[object], value):
                    yield from self._in_value(destination, item, call)
            case dict():
                fields = cast(dict[str, object], value)
                if fields.get("type") in _ATTACHMENTS:
                    self.unseen["images and documents"] += self._is_new(destination, str(fields))
                yield from self._in_value(
                    destination, [*fields.values()], self._call(fields) or call
                )
            case _:
                pass

    def _call(self, fields: dict[str, object]) -> str:
        """The tool call that an object is, or answers. A call always comes before its result."""
        name = next((fields[key] for key in _CALL_IDS if key in fields), None)
        if not isinstance(name, str):
            return ""
        if not fields.keys().isdisjoint(_ARGUMENTS):
            texts = (text[:_MAX_CALL_CHARS] for text in strings_in(fields) if text != name)
            self._calls[name] = "\n".join(texts)
        return self._calls.get(name, "")

    def _new(self, destination: str, texts: Iterable[str], call: str) -> Iterator[SentPassage]:
        passages = (SentPassage(destination, text, call) for text in texts)
        return (passage for passage in passages if self._is_new(*passage))

    def _is_new(self, *what: str | bytes) -> bool:
        is_new = (key := hash(what)) not in self._seen
        self._seen.add(key)
        return is_new


def _parts_of_model_request(body: bytes) -> list[msgspec.Raw] | None:
    """The messages and other fields of a request to a model, unparsed. None for another body."""
    if b"\n" in body.rstrip():  # An uploaded JSON file, whose own lines count.
        return None
    with suppress(msgspec.DecodeError):
        fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        if "model" in fields or "contents" in fields:
            return [part for field in fields.values() for part in _items(field)]
    return None


def _items(field: msgspec.Raw) -> list[msgspec.Raw]:
    is_list = memoryview(field)[0] == ord("[")
    return msgspec.json.decode(field, type=list[msgspec.Raw]) if is_list else [field]
