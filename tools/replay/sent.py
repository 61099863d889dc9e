"""Each request and tunnel that passed sayso, with its body as it left."""

import builtins
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from ... import events as ev
from ...core.bodies import Bodies
from ...core.sent_text import readable
from ...core.text import counted, size_text
from ...store.schema import LogError
from .logs import Log
from .tables import table


class Sent(Struct, frozen=True):
    seq: int
    at: str
    egress: int
    """The `seq` of its row in the ledger."""
    destination: str
    bytes: int
    is_tunnel: bool = False
    line: str = ""
    encoding: str = ""
    body: builtins.bytes | None = None
    """None for a tunnel, and if it was erased or left out."""

    @property
    def text(self) -> str | None:
        """What a search looks at: its address, and its body with every escape undone."""
        with suppress(ValueError):
            if self.body is not None:
                return f"{self.line}\n{readable(self.body, self.encoding, frame=False)}"
        return None

    def as_json(self) -> dict[str, object]:
        names = ("seq", "at", "egress", "destination", "bytes", "line", "encoding")
        fields: dict[str, object] = {name: getattr(self, name) for name in names}
        fields["tunnel"] = self.is_tunnel
        if self.body is None:
            return {**fields, "body": None}
        text = self.body.decode(errors="replace")
        exact = {} if text.encode() == self.body else {"base64": b64encode(self.body).decode()}
        return {**fields, "body": text, **exact}


def sent_in(log: Log) -> Iterator[Sent]:
    """Oldest first. Only the last few bodies are held at a time."""
    into, reached = Counter[int](), set[tuple[int, str]]()
    with suppress(LogError):  # The second reading gets as far, and then tells of it.
        for record in log.records():
            if isinstance(record.event, ev.TunnelSent):
                into[record.event.tunnel] += record.event.bytes
            elif isinstance(record.event, ev.RequestSent | ev.TunnelOpened):
                reached.add((record.event.egress, record.event.destination))
    bodies, chats = Bodies(), dict[str, int]()
    for record in log.records():
        match event := record.event:
            case ev.RequestSent(_, egress, destination, size, _, line, encoding):
                body = None if record.erased else bodies.unpack(record.seq, event)
                yield Sent(
                    record.seq, record.at, egress, destination, size, False, line, encoding, body
                )
            case ev.ChatSent(_, destination, size, text):
                row, body = (
                    chats.setdefault(destination, record.seq),
                    None if record.erased else text.encode(),
                )
                yield Sent(
                    record.seq, record.at, row, destination, size, line="a chat message", body=body
                )
            case ev.TunnelOpened(_, egress, destination):
                yield Sent(record.seq, record.at, egress, destination, into[record.seq], True)
            case ev.HostChosen(_, egress, host) if (egress, host) not in reached:
                yield Sent(record.seq, record.at, egress, host, 0, line="its name alone", body=b"")
            case _:
                pass


def new_lines(requests: Iterable[Sent]) -> Iterator[tuple[Sent, list[str]]]:
    """Each with the lines that no earlier request of its row held, since each repeats the last."""
    seen: set[tuple[int, str]] = set()
    for sent in requests:
        lines = dict.fromkeys(filter(str.strip, (sent.text or "").splitlines()))
        yield sent, [line for line in lines if (sent.egress, line) not in seen]
        seen.update((sent.egress, line) for line in lines)


def sent_table(requests: Iterable[Sent]) -> str:
    cells, total = list[tuple[str, ...]](), 0
    for sent in requests:
        what = "a tunnel, not readable" if sent.is_tunnel else sent.line or "content erased"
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
        raise ev.SaysoError(f"Event {seq} is no request. Leave out --body to list them.")
    if sent.body is None:
        why = "is a tunnel, which sayso cannot read" if sent.is_tunnel else "has no content left"
        raise ev.SaysoError(f"Event {seq} {why}.")
    return sent.body
