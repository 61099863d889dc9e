"""A session as Markdown.

Renderers disagree on what a backslash disarms, and some make links of bare addresses. All of them
leave code alone, so whatever comes from the log is either a plain word or set as code.
"""

import re
from collections.abc import Iterator
from typing import Final

from ... import events as ev
from ...core.text import backticks, clip, counted, fenced, printable
from ...core.words.narration import narrate
from .document import MAX_TEXT_BYTES, Chapter, ExportedSession
from .ledger import LedgerRow, sent_text

_PLAIN_WORD: Final = re.compile(r"\(?([^\W_]+(['-][^\W_]+)*|\d[\d.,]*)[).,:;?]*")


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
