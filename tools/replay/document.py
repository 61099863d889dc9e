"""A session as a document: what an export says of it in any format, and its Markdown.

It holds the events up to the first break in the chain. One that is well hashed but breaks a
consent rule is kept, with all that follows it: that is what an auditor has come to see.

Renderers disagree on what a backslash disarms, and some make links of bare addresses. All of them
leave code alone, so whatever comes from the log is either a plain word or set as code.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from msgspec.structs import replace

from ... import events as ev
from ...core.text import backticks, clip, counted, fenced, printable
from ...core.words.explanation import Sentence, explain
from ...core.words.narration import narrate
from ...events.codec import Row
from ...store.reader import record_of
from .ledger import LedgerRow, ledger_rows, sent_text
from .logs import Damage, Log
from .sent import SentRow, new_lines, sent_in
from .verify import Verification, verify

MAX_TEXT_BYTES: Final = 40_000
"""A longer text is clipped in HTML and Markdown. The JSONL export has it whole."""
_PLAIN_WORD: Final = re.compile(r"\(?([^\W_]+(['-][^\W_]+)*|\d[\d.,]*)[).,:;?]*")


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


def markdown_text(document: ExportedSession) -> str:
    return "\n\n".join(_blocks(document)) + "\n"


def _blocks(document: ExportedSession) -> Iterator[str]:
    result = document.verification
    yield f"# Session {_inline(document.session)}"
    if result.ok:
        yield f"Verified: {counted(result.events, 'event')}, head {_code(result.head or '')}."
    else:
        yield f"**Verification FAILED.** {_inline(result.problem or '')}"
        yield "Events after a break in the chain are left out, from the ledger too."
    yield "Approvals here are history, not in force."
    if not document.has_content:
        yield "Exported without content: prompts, replies, paths and diffs are left out."
    yield "## What left this machine"
    yield "\n".join(map(_handoff, document.ledger)) or "These events record no egress."
    for turn in document.turns:
        yield from _turn(turn)


def _handoff(row: LedgerRow) -> str:
    by = f"an approval on {row.surface}" if row.authority == "approval" else "the config"
    files = f" Files: {', '.join(row.files)}" if row.files else ""
    size = f"{sent_text(row)} ({'measured' if row.measured else 'not measured'})"
    text = f"{size} to {row.agent} ({row.destination}), allowed by {by}.{files}"
    return f"- **#{row.seq}** Turn {row.turn}: {_inline(text)}"


def _turn(turn: Chapter) -> Iterator[str]:
    yield f"## Turn {turn.number}"
    if turn.prompt:
        yield _fenced(turn.prompt)
    yield "### Why"
    for sentence in turn.story:
        flag = "**Look twice:** " if sentence.flag else ""
        yield f"- **#{sentence.seq}** {flag}{_inline(sentence.text)}"
        if sentence.quote:
            yield _fenced(sentence.quote)
    if work := list(_work(turn)):
        yield "### Replies and changes"
        yield from work


def _work(turn: Chapter) -> Iterator[str]:
    shown = {""}  # The end of an attempt often repeats the diff of its only change.
    for record in turn.records:
        match event := record.event:
            case ev.Replied() if event.text:
                yield f"**#{record.seq}** {_inline(event.agent)} replied:"
                yield _fenced(event.text)
            case ev.FilesChanged() | ev.EditsHeld() | ev.AttemptFinished() if (
                event.diff not in shown
            ):
                shown.add(event.diff)
                yield f"**#{record.seq}** {_inline(narrate(event))}"
                yield _fenced(event.diff, "diff")
            case ev.AttemptStarted():
                shown = {""}
            case _:
                pass


def _inline(text: str) -> str:
    words = printable(clip(text, MAX_TEXT_BYTES)).split()
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _code(word) for word in words)


def _code(word: str) -> str:
    ticks, pad = backticks(word, 1), " " if "`" in word else ""
    return f"{ticks}{pad}{word}{pad}{ticks}"


def _fenced(text: str, language: str = "text") -> str:
    return fenced(printable(clip(text, MAX_TEXT_BYTES)).rstrip("\n"), language)
