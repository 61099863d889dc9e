"""A log as JSON lines: each event's own fields, beside those that place it in the chain."""

import msgspec

from ..events.codec import Row


def to_line(row: Row) -> str:
    """The stored text is spliced in, not encoded again, so that the hashes hold for the line."""
    place = {"seq": row.seq, "at": row.at, "turn": row.turn, "type": row.type}
    proof: dict[str, object] = {"digest": row.digest, "hash": row.hash}
    if row.content is not None:
        proof |= {"salt": row.salt, "content": msgspec.Raw(row.content)}
    parts = (msgspec.json.encode(place).decode(), row.body, msgspec.json.encode(proof).decode())
    return "{" + ",".join(part[1:-1] for part in parts if part != "{}") + "}"
