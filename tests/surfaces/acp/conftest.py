import asyncio
import socket

import pytest
from anyio.abc import UNIXSocketStream

from sayso.config import find_home
from sayso.surfaces.acp.agent import serve
from sayso.wire.peer import open_peer
from support.editor import Editor


class InProcess(Editor):
    """The same editor, with the agent at the other end of a socket in this process."""

    async def start(self, stack):
        ours, theirs = socket.socketpair()
        serving = asyncio.create_task(self._serve(theirs))
        stack.push_async_callback(asyncio.wait_for, serving, 30)
        reader, writer = await asyncio.open_connection(sock=ours, limit=2**26)
        stack.callback(writer.close)
        return writer, reader

    async def _serve(self, end):
        async with await UNIXSocketStream.from_socket(end) as stream, open_peer(stream) as peer:
            await serve(find_home(), peer, stream)


@pytest.fixture
def configure(user, model, cloud):
    def configure(**settings):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
        usual = {"agents": agents, "escalation_agent": "big", "acp": {"may_approve_egress": True}}
        user.configure(**usual | settings)

    configure()
    return configure


@pytest.fixture
def open_editor(user, configure):
    return lambda **options: InProcess(user, **options)


@pytest.fixture
async def editor(open_editor):
    async with open_editor() as editor:
        yield editor
