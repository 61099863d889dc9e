"""A log as JSON lines: each event's own fields, beside those that place it in the chain.

The hashes are over stored text, so that text is spliced into a line and cut out of it again, and
never encoded anew. Only the spacing between JSON's tokens may differ from what was written.
"""

from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import msgspec

from ..events.codec import Row
from .reader import BadEventError
from .schema import LogError

MAX_LINE_BYTES: Final = 64_000_000


class LineEnvelope(msgspec.Struct):
    """The fields of an exported line that are not its event's own."""

    seq: int
    at: str
    turn: int
    type: str
    digest: str | None
    hash: str
    salt: str | None = None
    content: msgspec.Raw = msgspec.Raw()


def to_line(row: Row) -> str:
    place = {"seq": row.seq, "at": row.at, "turn": row.turn, "type": row.type}
    proof: dict[str, object] = {"digest": row.digest, "hash": row.hash}
    if row.content is not None:
        proof |= {"salt": row.salt, "content": msgspec.Raw(row.content)}
    parts = (msgspec.json.encode(place).decode(), row.body, msgspec.json.encode(proof).decode())
    return "{" + ",".join(part[1:-1] for part in parts if part != "{}") + "}"


def from_line(line: bytes) -> Row:
    """The row that `to_line` was given, or a `ValueError`. It is not verified."""
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"it is longer than {MAX_LINE_BYTES:,} bytes")
    compact = msgspec.json.format(line, indent=-1)
    found = msgspec.json.decode(compact, type=LineEnvelope)
    fields = msgspec.json.decode(compact, type=dict[str, msgspec.Raw])
    own = {name: raw for name, raw in fields.items() if name not in LineEnvelope.__struct_fields__}
    row = Row(
        seq=found.seq,
        at=found.at,
        turn=found.turn,
        type=found.type,
        body=msgspec.json.encode(own).decode(),
        digest=found.digest,
        hash=found.hash,
        salt=found.salt,
        content=bytes(found.content).decode() or None,
    )
    # Parsers disagree on which of two equal keys counts, so a line may hold nothing beyond its row.
    if to_line(row).encode() != compact:
        raise ValueError("a field was repeated, moved, added or removed")
    return row


def read_export(path: Path) -> Iterator[Row]:
    seq = 0
    for number, line in enumerate(_lines(path), 1):
        if line.isspace() and len(line) <= MAX_LINE_BYTES:
            continue
        seq += 1
        try:
            row = from_line(line)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            problem = f"cannot be read from line {number} of {path} ({error}). Export the log again"
            raise BadEventError(seq, problem) from error
        yield row


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            if file.read(len(BOM_UTF8)) != BOM_UTF8:
                file.seek(0)
            # Bytes end a line at LF alone, whatever other separators the content holds.
            while line := file.readline(MAX_LINE_BYTES + 1):
                yield line
    except OSError as error:
        raise LogError(f"Cannot read the log {path}: {error.strerror}.") from error
