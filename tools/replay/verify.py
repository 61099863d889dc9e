"""Checking that a log is as it was written."""

from msgspec import Struct

from ...core.text import counted, printable
from ...store.chain import BadEventError, record_of
from ...store.schema import LogError
from .logs import Log


class Verification(Struct):
    session: str
    ok: bool = True
    events: int = 0
    """How many events were found good."""
    head: str | None = None
    """The hash of the last of those."""
    bad_seq: int | None = None
    problem: str | None = None

    def __str__(self) -> str:
        good = f"ok, {counted(self.events, 'event')}, head {self.head}"
        return printable(f"{self.session}: {good if self.ok else f'FAILED. {self.problem}'}")


def verify(log: Log) -> Verification:
    result = Verification(log.session)
    try:
        for row in log.rows():
            record_of(row)
            result.events, result.head = row.seq, row.hash
    except LogError as error:
        result.ok, result.problem = False, str(error)
        result.bad_seq = error.seq if isinstance(error, BadEventError) else None
    return result
