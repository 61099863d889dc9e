"""Events as stored rows, and the hash chain over those rows.

A row's hash covers the previous hash and the row's stored text, never an object encoded again.
Content is outside the hash but bound to it by a salted digest. Erasing drops the salt with the
content, so that the digest cannot confirm a guess at a short prompt.
"""

import os
from functools import cache
from hashlib import sha256
from typing import Any, Final, NamedTuple, get_args, get_type_hints

import msgspec

from .stored import Event, Record, Unknown
from .values import CONTENT

GENESIS: Final = "0" * 64
EVENT_TYPES: Final[dict[str, type[Event]]] = {
    cls.__struct_config__.tag: cls for cls in get_args(Event)
}


class Row(NamedTuple):
    """An event as it is stored: its place in the chain, its JSON body and its content."""

    seq: int
    at: str
    turn: int
    type: str
    body: str
    digest: str | None
    hash: str
    salt: str | None
    content: str | None


def tag_of(event: Event | Unknown) -> str:
    return event.name if isinstance(event, Unknown) else str(event.__struct_config__.tag)


@cache
def content_fields(cls: type[Event]) -> tuple[str, ...]:
    hints = get_type_hints(cls, include_extras=True)
    return tuple(name for name, hint in hints.items() if CONTENT in get_args(hint)[1:])


def content_digest(salt: str, content: str) -> str:
    return sha256(f"{salt}{content}".encode()).hexdigest()


def chain_hash(previous: str, row: Row) -> str:
    text = (
        f"{previous}\n{row.seq}\n{row.at}\n{row.turn}\n{row.type}\n{row.digest or ''}\n{row.body}"
    )
    return sha256(text.encode()).hexdigest()


def encode(event: Event, *, seq: int, at: str, turn: int, previous: str) -> Row:
    fields = msgspec.structs.asdict(event)
    free_text = {name: fields.pop(name) for name in content_fields(type(event))}
    salt = content = digest = None
    if free_text:
        salt, content = os.urandom(16).hex(), _json(free_text)
        digest = content_digest(salt, content)
    row = Row(seq, at, turn, tag_of(event), _json(fields), digest, "", salt, content)
    return row._replace(hash=chain_hash(previous, row))


def decode(row: Row) -> Record:
    """The event in a stored row. Raises `msgspec.DecodeError` if it cannot be read."""
    text = row.body
    if row.content is not None:
        # The body comes last, so that no key in the content can override one of its own.
        text = row.content if text == "{}" else f"{row.content[:-1]},{text[1:]}"
    if row.type in EVENT_TYPES:
        event = _decoder(row.type).decode(text)
    else:
        event = Unknown(row.type, msgspec.json.decode(text, type=dict[str, Any]))
    erased = row.digest is not None and row.content is None
    return Record(row.seq, row.at, row.turn, event, erased)


@cache
def _decoder(tag: str) -> "msgspec.json.Decoder[Event]":
    return msgspec.json.Decoder(EVENT_TYPES[tag])


def _json(fields: dict[str, Any]) -> str:
    return msgspec.json.encode(fields).decode()
