"""How the sayso processes that share a Telegram bot reach each other.

A peer is one session's surface, or a pairing. Each listens on a private socket under a random name
and leaves a file of that name in the bot's folder. Whoever polls makes one connection for each
call, so there is no state to hand over when the poller changes.
"""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Final, TypeAlias

import anyio
import msgspec
from anyio.abc import SocketStream, TaskGroup, TaskStatus

from ...config import Home
from ...events import Choice
from ...session.attach.socket import GONE, Channel, socket_path
from ..choices import KEYS
from .api import CallbackQuery

_MAX_FRAME_BYTES: Final = 100_000


class _PeerCall(msgspec.Struct, frozen=True, tag_field="type"):
    sender: int
    """Who wrote, in their private chat with the bot. Each peer decides whether it knows them."""


class Tapped(_PeerCall, frozen=True, tag="tapped"):
    tap: str
    request: str
    approve: bool
    choice: Choice = Choice()
    always: bool = False


class Messaged(_PeerCall, frozen=True, tag="said"):
    """A chat message for every peer. A session replies with its status, whatever the text."""

    name: str
    text: str
    at: float


class Typed(_PeerCall, frozen=True, tag="typed"):
    """A chat message for one session, to be its prompt."""

    message: int
    text: str
    at: float


class StopTurn(_PeerCall, frozen=True, tag="stop"):
    """A /cancel from the chat, for the turn that was running at the time `at`."""

    at: float


class PeerReply(msgspec.Struct, frozen=True):
    text: str
    session: str | None = None
    busy: bool = False
    takes_prompts: bool = False


PeerCall: TypeAlias = Tapped | Messaged | Typed | StopTurn
Handler: TypeAlias = Callable[[PeerCall], Awaitable[PeerReply | None]]

EXPIRED: Final = PeerReply("Expired: that question is no longer open.")
SILENT: Final = PeerReply("That session does not respond. Is its process suspended?")
_CALLS: Final = msgspec.json.Decoder[PeerCall](PeerCall)
_REPLIES: Final = msgspec.json.Decoder[PeerReply | None](PeerReply | None)


def button_data(peer: str, request: str, key: str) -> str:
    return f"{peer}:{request}:{key}"


def read_button(query: CallbackQuery) -> tuple[str, Tapped] | None:
    """The peer that a tap is for, and the call to make there."""
    match query.data.split(":"):
        case [peer, request, key] if key in ("y", "n", "s", *KEYS):
            choice = KEYS.get(key, Choice())
            return peer, Tapped(query.sender.id, query.id, request, key != "n", choice, key == "s")
        case _:
            return None


class Peers:
    def __init__(self, home: Home, bot_key: str, timeout_s: float) -> None:
        self.me = secrets.token_hex(6)
        self.folder = home.run / f"telegram-{bot_key}"
        self._home = home
        self._timeout_s = timeout_s

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.peer"))

    async def serve(
        self, handle: Handler, calls: TaskGroup, *, task_status: TaskStatus[None]
    ) -> None:
        """Take peers' calls until cancelled. They run in `calls`, so that each can still finish."""
        path = self._socket(self.me)
        for folder in (self._home.run, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            async with await anyio.create_unix_listener(path, mode=0o600) as listener:
                (self.folder / f"{self.me}.peer").touch()
                task_status.started()
                await listener.serve(lambda stream: self._take(stream, handle), calls)
        finally:
            self._remove(self.me)

    async def call(self, peer: str, call: PeerCall) -> PeerReply | None:
        """Call one peer for its reply, which is None if it is gone or has nothing to say."""
        if peer not in self.names():  # The name may come from a forged button.
            return None
        with anyio.move_on_after(self._timeout_s):
            try:
                async with await anyio.connect_unix(self._socket(peer)) as stream:
                    channel = Channel(stream, _REPLIES, _MAX_FRAME_BYTES)
                    await channel.send(call)
                    return await channel.receive()
            except (ConnectionRefusedError, FileNotFoundError):
                self._remove(peer)  # It was killed.
                return None
            except GONE:
                return None
        return SILENT

    async def call_all(self, call: PeerCall) -> dict[str, PeerReply]:
        replies: dict[str, PeerReply] = {}

        async def ask(peer: str) -> None:
            if (reply := await self.call(peer, call)) and reply is not SILENT:
                replies[peer] = reply

        async with anyio.create_task_group() as tasks:
            for peer in self.names():
                tasks.start_soon(ask, peer)
        return replies

    async def _take(self, stream: SocketStream, handle: Handler) -> None:
        async with stream:
            with anyio.move_on_after(self._timeout_s), suppress(*GONE):
                channel = Channel(stream, _CALLS, _MAX_FRAME_BYTES)
                if call := await channel.receive():
                    await channel.send(await handle(call))

    def _socket(self, peer: str) -> Path:
        return socket_path(self._home, f"telegram-{peer}")

    def _remove(self, peer: str) -> None:
        (self.folder / f"{peer}.peer").unlink(missing_ok=True)
        self._socket(peer).unlink(missing_ok=True)
