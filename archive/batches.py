"""Which events and content of a log may go to the archive, and have not gone yet."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Final, TypeAlias

import msgspec

from ..config import Config, Home, load_config
from ..config.loader import read_subfolders
from ..core.request_bodies import Bodies, readable
from ..core.state.session import fold
from ..events import CommandFinished, RequestSent, SaysoError, Subfolder
from ..events.codec import GENESIS, Row
from ..privacy import Privacy, Redactor, Secrets
from ..privacy.credentials import keys_in
from ..store.archive.tables import DIFFERS, ArchivedHead, ChainPiece
from ..store.reader import read_landmarks, read_rows, read_rows_of, record_of, verified
from ..store.schema import LogError

MAX_EVENTS: Final = 20_000
MAX_CHARS: Final = 20_000_000
"""The most content in one piece of a chain, and roughly in one transaction."""

_LIMITING: Final = ("session_started", "session_resumed", "session_forked", "settings_reloaded")
_LEAVING: Final = ("route_decided", "egress_started", "chat_sent", "turn_finished")

_Guard: TypeAlias = Callable[[dict[str, Any]], bool]
"""Whether the content of an event may leave."""


class HeldBackError(SaysoError):
    """A session's own limits keep its log on this machine."""


class BatchSelection:
    """Picks what each log may send to the archive, under its workspaces' limits."""

    def __init__(self, home: Home, *, content: bool) -> None:
        self.withheld = 0
        """The events whose content was left out as private."""
        self._home, self._content = home, content
        self._guard = cache(self._guard_for)

    def pieces(self, path: Path, head: ArchivedHead) -> Iterator[ChainPiece]:
        """What the archive lacks of a log, whose whole chain is verified on the way.

        Whatever holds a session back, the egress that has happened in it goes, with no content.
        """
        # A live session could take on a limit at any moment, so nothing later than this goes.
        end = max((row.seq for row in read_landmarks(path)), default=0)
        state = fold(map(record_of, read_rows_of(path, (*_LIMITING, "private_read"))))
        if state.session not in ("", path.stem):
            raise LogError(f"It is a renamed copy of {state.session}.")
        try:
            if state.local_only:
                raise HeldBackError("It is local-only.")
            may_leave = self._guard(frozenset(state.workspaces), state.subfolders)
        except (HeldBackError, LogError) as limit:
            if not (end := _end_of_egress(path, end)):
                raise
            yield from self._pieces(path, head, max(end, head.head_seq), None)
            raise type(limit)(f"{limit} The archive has it up to its last egress.") from limit
        # A model that has read a private file may have repeated it in any form.
        guard = _nothing if state.private_read else may_leave
        yield from self._pieces(path, head, end, guard if self._content else None)

    def _pieces(
        self, path: Path, head: ArchivedHead, end: int, may_leave: _Guard | None
    ) -> Iterator[ChainPiece]:
        """A log's events up to `end`, in pieces. With no `may_leave`, no content is read."""
        piece, size, last = ChainPiece(path.stem, head.head_hash, [], []), 0, 0
        is_on_chain, bodies = head.head_hash == GENESIS, Bodies()
        for row in verified(read_rows(path, content=may_leave is not None)):
            if row.seq > end:
                break
            if (last := row.seq) > head.head_seq:
                piece.events.append(row)
            elif last == head.head_seq:
                is_on_chain = row.hash == head.head_hash
            if last >= head.head_seq and not is_on_chain:
                raise LogError(DIFFERS)
            fields = _fields(row, bodies) if row.type == "request_sent" else None
            if may_leave and row.content and last > head.content_seq:
                if _is_private(row) or not may_leave(fields or msgspec.json.decode(row.content)):
                    self.withheld += 1
                else:
                    piece.content.append(row)
                    size += len(row.content)
            if len(piece.events) == MAX_EVENTS or size > MAX_CHARS:
                yield piece
                previous = piece.events[-1].hash if piece.events else piece.previous
                piece, size = ChainPiece(path.stem, previous, [], []), 0
        if last < head.head_seq:
            raise LogError(f"It ends at event {last}, and the archive has {head.head_seq}.")
        if piece.events or piece.content:
            yield piece

    def _guard_for(self, workspaces: frozenset[str], bound: tuple[Subfolder, ...]) -> _Guard:
        """The test for private content. A digest binds content, so none can be blacked out."""
        if not workspaces and self._config(Path("/")).policy.local_only:  # As after `forget`.
            raise HeldBackError("Every session is local-only now.")
        redactors: list[Redactor] = []
        for root in map(Path, sorted(workspaces)):
            if (config := self._config(root)).policy.local_only:
                raise HeldBackError(f"Its workspace {root} is local-only now.")
            if self._content and root.is_dir():
                privacy = Privacy(str(root), config.private)
                limits, unread = read_subfolders(config, privacy.limits_files())
                privacy.bind([*bound, *limits, *unread])
                secrets = Secrets(privacy)
                secrets.refresh(history=True)
                keys = keys_in(os.environ, config.settings.secret_names)
                redactors.append(Redactor(secrets, keys))
        if not workspaces or len(redactors) < len(workspaces):
            return _nothing  # With a workspace gone, nobody can tell what was private in it.
        return lambda fields: all(each.is_clean(fields) for each in redactors)

    def _config(self, root: Path) -> Config:
        try:
            return load_config(self._home.config, root)
        except SaysoError as error:
            raise LogError(f"Its limits cannot be read. {error}") from error


def _nothing(_: dict[str, Any]) -> bool:
    return False


def _is_private(row: Row) -> bool:
    """Whether a person's own command named a private file, which it may show in any form."""
    event = record_of(row).event if row.type == "command_finished" else None
    return isinstance(event, CommandFinished) and event.is_private


def _end_of_egress(path: Path, end: int) -> int:
    """The last event of the last turn in which anything left, or 0."""
    state = fold(map(record_of, read_rows_of(path, _LEAVING)))
    return end if state.turn and state.turn.has_egress else min(state.last_egress, end)


def _fields(row: Row, bodies: Bodies) -> dict[str, Any] | None:
    """A request's whole text, to judge it by, since its content is only a packed part."""
    request = record_of(row).event
    if not (row.content and isinstance(request, RequestSent)):
        return None
    body = bodies.unpack(row.seq, request)
    with suppress(ValueError):
        if body is not None:
            return {"line": request.line, "body": readable(body, request.encoding)}
    raise LogError(f"The body of event {row.seq} cannot be read.")
