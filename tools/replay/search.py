"""Did this text, or this file, ever leave? And what could the search not see?"""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Final

from ...core.text import counted
from ...events import SaysoError, SessionResumed, SessionStarted
from ...textfile import plain, read_text
from .ledger import LedgerRow
from .logs import Damage, Log
from .sent import Sent, new_lines, sent_in

SHORT_LINE: Final = 8
"""A shorter line could be any file's."""
LONG_LINE: Final = 20
"""One such line shows that a file was sent. Of shorter ones it takes two."""


class Search:
    """With both a text and a file, a row has to hold both."""

    def __init__(self, text: str | None, file: Path | None) -> None:
        if text == "":
            raise SaysoError("--grep needs a text to look for.")
        self._text, self._file = text and plain(text), file
        self._lines: set[str] = set()
        self._notes: list[str] = []
        self._unseen = Counter[str]()
        if file:
            self._read(file)

    def among(self, rows: Iterable[LedgerRow], log_of: Callable[[str], Log]) -> Iterator[LedgerRow]:
        """`log_of` raises `KeyError` for a log that has been pruned."""
        by_session = attrgetter("session")
        for session, own in groupby(sorted(rows, key=by_session), by_session):
            found = list(own)
            self._unseen["pushes to an archive"] += sum(row.via == "push" for row in found)
            if wanted := {row.seq: row for row in found if row.via != "push"}:
                try:
                    log = log_of(session)
                except KeyError:
                    self._unseen["rows whose log is gone"] += len(wanted)
                else:
                    yield from self._in_log(log, wanted)

    @property
    def caveats(self) -> list[str]:
        unseen = [f"{what}: {number:,}" for what, number in self._unseen.items() if number]
        return [
            *self._notes,
            *[f"The search could not see into {'; '.join(unseen)}."] * bool(unseen),
        ]

    def _in_log(self, log: Log, rows: dict[int, LedgerRow]) -> Iterator[LedgerRow]:
        lines: dict[int, set[str]] = {seq: set() for seq in rows}
        matches: dict[int, list[int]] = {seq: [] for seq in rows}
        holds_text: set[int] = set()
        # The ledger has told of any damage already.
        requests = (sent for sent in Damage().gather([log], sent_in) if sent.egress in rows)
        for sent, new in new_lines(requests):
            fresh = "\n".join(new)
            found = {line for line in self._lines - lines[sent.egress] if line in fresh}
            lines[sent.egress] |= found
            if has_text := self._is_in(sent):
                holds_text.add(sent.egress)
            if has_text or found:
                matches[sent.egress].append(sent.seq)
        names = self._names_in(log, rows)
        for seq, row in rows.items():
            self._unseen["unmeasured rows"] += not row.measured
            self._unseen["the headers of calls"] += row.measured and row.via == "call"
            is_named = not names.get(seq, set()).isdisjoint(row.files)
            has_file = not self._file or self._suffice(lines[seq]) or is_named
            if has_file and (not self._text or seq in holds_text):
                row.matches, row.lines_found = matches[seq], len(lines[seq]) if self._file else None
                yield row

    def _is_in(self, sent: Sent) -> bool:
        self._unseen["the queries of requests"] += sent.line.endswith("?")
        if sent.body is None:
            self._unseen["tunnels" if sent.is_tunnel else "requests with no content left"] += 1
        if not self._text:
            return False
        return (
            self._text.lower() in sent.destination
            or self._text in plain(sent.text or "")
            or self._text.encode() in (sent.body or b"")
        )

    def _suffice(self, found: set[str]) -> bool:
        is_whole = bool(found) and found == self._lines
        return is_whole or len(found) > 1 or any(len(line) >= LONG_LINE for line in found)

    def _names_in(self, log: Log, rows: Collection[int]) -> dict[int, set[str]]:
        """Those by which each row would name the file. A session can move to another folder."""
        if self._file is None:
            return {}
        whole, workspace, names = os.path.realpath(self._file), "", dict[int, set[str]]()
        # A file that is not here is most likely in someone else's workspace.
        anywhere = {whole, os.path.normpath(self._file)} if self._notes else {whole}
        for record in Damage().gather([log], Log.records):
            if isinstance(record.event, SessionStarted | SessionResumed):
                workspace = record.event.workspace
            elif record.seq in rows:
                names[record.seq] = {whole.removeprefix(f"{workspace}/"), *anywhere}
        return names

    def _read(self, file: Path) -> None:
        with suppress(FileNotFoundError):
            try:
                lines = set(map(str.strip, read_text(file).splitlines())) - {""}
            except SaysoError as error:
                raise SaysoError(f"Cannot look for the lines of {file}. {error}") from error
            self._lines = {line for line in lines if len(line) >= SHORT_LINE}
        if not self._lines:
            why = f"has no line of {counted(SHORT_LINE, 'character')}"
            state = why if file.exists() else "is not here"
            self._notes.append(f"{file} {state}, so only its name was looked for.")
