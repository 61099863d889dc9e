"""Each request and tunnel that passed sayso, and the search for a text or a file among them."""

import builtins
import os
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Final

from msgspec import Struct
from msgspec.structs import asdict

from ... import events as ev
from ...core.request_bodies import Bodies, readable
from ...core.text import counted, size_text
from ...core.traffic import SentTally
from ...events import SaysoError
from ...textfile import plain, read_text
from .ledger import LedgerRow
from .logs import Damage, Log
from .tables import table

SHORT_LINE: Final = 8
"""A line shorter than this could be any file's, so a search for a file ignores it."""
LONG_LINE: Final = 20
"""One line this long shows that a file was sent. Of shorter ones it takes two."""


class SentRow(Struct, frozen=True):
    seq: int
    at: str
    egress: int
    """The `seq` of the request's row in the ledger."""
    destination: str
    bytes: int
    """The size of the body, or of all that went into the tunnel."""
    line: str = ""
    """Method and path, with a bare `?` for a query. `its name alone` for a host only looked up."""
    encoding: str = ""
    tunnel: bool = False
    body: builtins.bytes | None = None
    """The exact body, also under `base64` if it is not UTF-8. Null for a tunnel, or if erased."""

    @property
    def text(self) -> str | None:
        """What a search looks at in a request: its address, and its body with escapes undone."""
        with suppress(ValueError):
            if self.body is not None:
                return f"{self.line}\n{readable(self.body, self.encoding, frame=False)}"
        return None

    def as_json(self) -> dict[str, object]:
        if self.body is None:
            return asdict(self)
        text = self.body.decode(errors="replace")
        exact = {} if text.encode() == self.body else {"base64": b64encode(self.body).decode()}
        return {**asdict(self), "body": text, **exact}


def sent_in(log: Log) -> Iterator[SentRow]:
    """A log's requests and tunnels, oldest first. Only the last few bodies are held at a time."""
    sent, bodies, chats = SentTally(), Bodies(), dict[str, int]()
    for record in Damage().gather([log], Log.records):  # The second reading tells of damage.
        sent.apply(record)
    for record in log.records():
        row = partial(SentRow, record.seq, record.at)
        match event := record.event:
            case ev.RequestSent(_, egress, destination, size, _, line, encoding):
                body = None if record.erased else bodies.unpack(record.seq, event)
                yield row(egress, destination, size, line, encoding, body=body)
            case ev.ChatSent(_, destination, size, text):
                body = None if record.erased else text.encode()
                first = chats.setdefault(destination, record.seq)
                yield row(first, destination, size, "a chat message", body=body)
            case ev.TunnelOpened(_, egress, destination):
                yield row(egress, destination, sent.tunnel_bytes.get(record.seq, 0), tunnel=True)
            case ev.HostChosen(_, egress, host):
                if not (egress in sent.measured and host in sent.measured[egress].hosts):
                    yield row(egress, host, 0, "its name alone", body=b"")
            case _:
                pass


def new_lines(requests: Iterable[SentRow]) -> Iterator[tuple[SentRow, list[str]]]:
    """Each request with the lines that are new in its egress, as each repeats the one before."""
    seen: set[tuple[int, str]] = set()
    for sent in requests:
        lines = dict.fromkeys(filter(str.strip, (sent.text or "").splitlines()))
        yield sent, [line for line in lines if (sent.egress, line) not in seen]
        seen.update((sent.egress, line) for line in lines)


def sent_table(requests: Iterable[SentRow]) -> str:
    cells, total = list[tuple[str, ...]](), 0
    for sent in requests:
        what = "a tunnel, not readable" if sent.tunnel else sent.line or "content erased"
        cells.append((str(sent.seq), sent.at[11:19], size_text(sent.bytes), sent.destination, what))
        total += sent.bytes
    if not cells:
        return "sayso recorded no request in this session."
    return (
        f"{table(('Event', 'Time (UTC)', 'Size', 'Destination', 'Request'), cells)}\n"
        f"{counted(len(cells), 'request')}, {size_text(total)}. `--body EVENT` prints one."
    )


def body_of(log: Log, seq: int) -> bytes:
    sent = next((each for each in sent_in(log) if each.seq == seq), None)
    if sent is None:
        raise SaysoError(f"Event {seq} is no request. Leave out --body to list them.")
    if sent.body is None:
        why = "is a tunnel, which sayso cannot read" if sent.tunnel else "has no content left"
        raise SaysoError(f"Event {seq} {why}.")
    return sent.body


class SentSearch:
    """Finds the ledger's rows that sent a text, or lines of a file, or both if both are given."""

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
        """The rows that match. `log_of` raises `KeyError` for a log that has been pruned."""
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
        blind = [f"The search could not see into {'; '.join(unseen)}."] if unseen else []
        return self._notes + blind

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

    def _is_in(self, sent: SentRow) -> bool:
        self._unseen["the queries of requests"] += sent.line.endswith("?")
        if sent.body is None:
            self._unseen["tunnels" if sent.tunnel else "requests with no content left"] += 1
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
        """The names that each row would have for the file, as a session can change its folder."""
        if self._file is None:
            return {}
        whole, workspace, names = os.path.realpath(self._file), "", dict[int, set[str]]()
        # A file that is not here is most likely in someone else's workspace.
        anywhere = {whole, os.path.normpath(self._file)} if self._notes else {whole}
        for record in Damage().gather([log], Log.records):
            if isinstance(record.event, ev.SessionStarted | ev.SessionResumed):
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
