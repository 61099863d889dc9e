"""Checking the hash chain, and decoding what passes."""

from collections.abc import Iterable, Iterator

import msgspec

from ..events import Record
from ..events.codec import GENESIS, Row, chain_hash, content_digest, decode
from .schema import LogError


class BadEventError(LogError):
    def __init__(self, seq: int, problem: str) -> None:
        super().__init__(f"Event {seq} {problem}.")
        self.seq = seq


def verified(rows: Iterable[Row]) -> Iterator[Row]:
    """Pass rows on for as long as they form an unbroken chain from the first event."""
    previous, expected = GENESIS, 1
    for row in rows:
        if row.seq != expected:
            raise BadEventError(expected, f"is missing or out of place: {row.seq} stands there")
        # No digest is hashed as an empty one, so an empty one must not pass for none.
        if row.hash != chain_hash(previous, row) or row.digest == "":
            raise BadEventError(row.seq, "does not match its hash")
        if row.content is not None and row.digest != content_digest(row.salt or "", row.content):
            raise BadEventError(row.seq, "has content that does not match its digest")
        yield row
        previous, expected = row.hash, expected + 1
    if expected == 1:
        raise BadEventError(1, "is missing: the log is empty")


def record_of(row: Row) -> Record:
    try:
        return decode(row)
    except (msgspec.DecodeError, TypeError, RecursionError) as error:
        raise BadEventError(row.seq, f"cannot be read as {row.type}: {error}") from error
