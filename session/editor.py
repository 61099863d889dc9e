"""The buffers of the editor that started a turn.

An editor does not say whether a buffer is newer than its file, or only stale. One that equals a
version which this session has replaced is taken for stale. Any other is saved before it is edited,
as a change of its own, so that neither a rollback nor that guess can lose a text.
"""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Final

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from anyio.to_thread import run_sync

from ..events import FileAnswer, FileWanted, Receipt, SaysoError
from ..textfile import Document
from ..workspace.files import operations
from ..workspace.history.store import digest
from .journal import Journal
from .permissions import Seat
from .workspace import Workspace

_PATIENCE_S: Final = 10


class Buffers:
    def __init__(self, journal: Journal, workspace: Workspace) -> None:
        self.seat: Seat | None = None
        """The surface that started the running turn, if it shares its buffers."""
        self._journal, self._workspace = journal, workspace
        self._waiting: dict[str, MemoryObjectSendStream[str | None]] = {}

    async def unsaved(self, path: Path) -> str | None:
        if not (self.seat and self.seat.info.reads_files):
            return None
        with suppress(OSError, SaysoError):
            if (await anyio.Path(path).stat()).st_size > operations.MAX_FILE_BYTES:
                return None
            file = await run_sync(Document.load, path)
            if "\ufffd" not in file.shown and (text := await self._ask(path, None)) is not None:
                return self._if_newer(path, file, Document(text).shown)
        return None

    async def write(self, path: Path, text: str) -> None:
        if self.seat and self.seat.info.writes_files:
            await self._ask(path, text)

    async def save(self, path: Path, text: str) -> None:
        """Save a buffer's unsaved text to its file, through the editor."""
        with suppress(OSError, SaysoError):  # The edit that follows meets the same trouble.
            await operations.write(path, text, operations.SaveHooks(editor=self.write))

    def answer(self, seat: Seat, answer: FileAnswer) -> Receipt:
        if seat is not self.seat or answer.id not in self._waiting:
            return Receipt(False, "Nothing is waiting for that file.")
        self._waiting.pop(answer.id).send_nowait(answer.text)
        return Receipt()

    def _if_newer(self, path: Path, file: Document, text: str) -> str | None:
        if text.rstrip("\n") == file.shown.rstrip("\n"):
            return None
        if file.shown.endswith("\n") and not text.endswith("\n"):
            text += "\n"  # Some editors leave the last one out.
        changes = self._journal.state.edits.changes
        own = (change for change in changes if self._workspace.root / change.path == path)
        past = {state.blob for change in own for state in (change.before, change.after) if state}
        return None if digest(file.encode(file.styled(text))) in past else text

    async def _ask(self, path: Path, text: str | None) -> str | None:
        wanted = FileWanted(secrets.token_hex(6), str(path), text)
        send, receive = anyio.create_memory_object_stream[str | None](1)
        self._waiting[wanted.id] = send
        try:
            with send, receive, anyio.move_on_after(_PATIENCE_S):
                self._journal.bus.publish(wanted)
                return await receive.receive()
            self.seat = None  # It would keep every other call waiting too.
            return None
        finally:
            self._waiting.pop(wanted.id, None)
