"""What an exported document says of a session, in whichever format it is written.

It holds the events up to the first break in the chain. One that is well hashed but breaks a
consent rule is kept, with all that follows it: that is what an auditor has come to see.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from msgspec.structs import replace

from ... import events as ev
from ...core.words.explanation import Sentence, explain
from ...events.codec import Row
from ...store.reader import record_of
from .ledger import LedgerRow, ledger_rows
from .logs import Damage, Log
from .sent import SentRow, new_lines, sent_in
from .verify import Verification, verify

MAX_TEXT_BYTES: Final = 40_000
"""A longer text is clipped in HTML and Markdown. The JSONL export has it whole."""


@dataclass(slots=True)
class Chapter:
    """A turn, or with the number 0 the events between two turns."""

    number: int
    records: list[ev.Record] = field(default_factory=list[ev.Record])
    story: list[Sentence] = field(default_factory=list[Sentence])
    route: ev.RouteDecided | None = None
    prompt: str = ""
    end: ev.TurnFinished | None = None

    def add(self, record: ev.Record) -> None:
        self.records.append(record)
        match event := record.event:
            case ev.RouteDecided():
                self.route = event
            case ev.TurnStarted():
                self.prompt = event.prompt
            case ev.TurnFinished():
                self.end = event
            case _:
                pass


@dataclass(frozen=True, slots=True)
class ExportedSession:
    session: str
    has_content: bool
    verification: Verification
    records: list[ev.Record]
    chapters: list[Chapter]
    ledger: list[LedgerRow]
    requests: list[tuple[SentRow, str]]
    """Each request, without its body but with the text that no earlier one of its egress held."""

    @property
    def turns(self) -> list[Chapter]:
        return [chapter for chapter in self.chapters if chapter.number]


def exported_rows(log: Log, *, content: bool) -> Iterator[Row]:
    return (row if content else row._replace(salt=None, content=None) for row in log.rows())


def read_document(log: Log, *, content: bool = True) -> ExportedSession:
    damage = Damage()  # The verification tells of it.
    records = list(
        damage.gather([log], lambda log: map(record_of, exported_rows(log, content=content)))
    )
    ledger = [row for row in list(damage.gather([log], ledger_rows)) if row.seq <= len(records)]
    if not content:
        ledger = [replace(row, files=[]) for row in ledger]
    requests = [
        (replace(sent, body=None), "\n".join(lines) if content else "")
        for sent, lines in new_lines(damage.gather([log], sent_in))
        if sent.seq <= len(records)
    ]
    chapters = _chapters(records)
    # Verified last, so that the result covers all that is shown of a session that is still running.
    return ExportedSession(log.session, content, verify(log), records, chapters, ledger, requests)


def _chapters(records: list[ev.Record]) -> list[Chapter]:
    chapters: list[Chapter] = []
    turns: dict[int, Chapter] = {}
    for record in records:
        if record.turn not in turns and not (chapters and chapters[-1].number == record.turn):
            chapters.append(Chapter(record.turn))
            if record.turn:
                turns[record.turn] = chapters[-1]
        turns.get(record.turn, chapters[-1]).add(record)
    for sentence in explain(records):
        turns[sentence.turn].story.append(sentence)
    return chapters
