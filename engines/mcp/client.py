"""Talking to one MCP server: the only module that imports the MCP SDK.

The SDK's stdio transport is not used: that one buffers a line of any length, and starts a process
that would outlive a sayso that is killed.
"""

import json
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import Any, Final, assert_never, cast

import anyio
import httpx2
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from msgspec import Struct

from ...core.handoff.brief import ToolSpec
from ...core.text import clip
from ...events import ToolStatus
from ...version import __version__
from ...wire.framing import Lines, OversizedError
from .launch import Launch

_DESCRIPTION_BYTES: Final = 2_000
_SAYSO: Final = types.Implementation(name="sayso", version=__version__)
_MAX_EVENT_BYTES: Final = 64_000_000
# It offers no roots, no sampling and no elicitation.
_new_client = partial(Client, client_info=_SAYSO, cache=None, validate_tool_results=False)

# With no handler, Python prints the SDK's complaints, and a server's words in them, on stderr.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class HandshakeRefusedError(Exception):
    """The server answered `initialize` with an error, as one of the current revision may."""


class Connection(Struct, frozen=True):
    """An open conversation with one MCP server."""

    _client: Client

    async def tools(self) -> list[ToolSpec]:
        if self._client.server_capabilities.tools is None:
            return []
        pages = [await self._client.list_tools()]
        while cursor := pages[-1].next_cursor:
            pages.append(await self._client.list_tools(cursor=cursor))
        found = {tool.name: tool for page in pages for tool in page.tools}
        return [_spec(found[name]) for name in sorted(found)]

    async def call(self, tool: str, arguments: dict[str, Any]) -> tuple[ToolStatus, str]:
        result = await self._client.call_tool(tool, arguments)
        text = "\n".join(map(_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        return "failed" if result.is_error else "ok", clip(text)

    @staticmethod
    def is_forgotten(error: Exception) -> bool:
        """Whether a server did not run a call, because it no longer knows the conversation."""
        return isinstance(error, SessionNotFoundError)


@asynccontextmanager
async def connect_over_http(
    launch: Launch, transport: httpx2.AsyncBaseTransport
) -> AsyncGenerator[Connection]:
    headers = httpx2.Headers({"User-Agent": f"sayso/{__version__}", "Accept-Encoding": "identity"})
    headers.update(launch.headers)
    async with httpx2.AsyncClient(
        transport=transport, headers=headers, timeout=None, trust_env=False
    ) as http:
        streams = streamable_http_client(
            launch.url,
            http_client=http,
            terminate_on_close=False,  # That request would go with no grant.
            max_sse_event_size=_MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
        async with _new_client(streams, mode="auto") as client:
            yield Connection(client)


@asynccontextmanager
async def connect(
    stdout: ByteReceiveStream,
    stdin: ByteSendStream,
    lost: Callable[[str], None],
    *,
    is_modern: bool,
) -> AsyncGenerator[Connection]:
    """Talk to a server on its pipes. Unless it `is_modern`, `initialize` comes first.

    If the server goes away, `lost` is told why before any waiting request fails.
    """
    received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
    client = _new_client(nullcontext((incoming, outgoing)), mode="auto" if is_modern else "legacy")

    async def read() -> None:
        with received:
            lost(await _read(stdout, received))

    with received, incoming, outgoing, to_send:
        async with anyio.create_task_group() as pumps:
            pumps.start_soon(read)
            pumps.start_soon(_write, to_send, stdin)
            async with AsyncExitStack() as stack:
                try:
                    await stack.enter_async_context(client)
                except* MCPError as errors:
                    if is_modern or errors.subgroup(ConnectionClosedError):
                        raise
                    raise HandshakeRefusedError from None
                yield Connection(client)
            pumps.cancel_scope.cancel()


async def _read(stdout: ByteReceiveStream, to: ObjectSendStream[SessionMessage | Exception]) -> str:
    """Pass a server's messages on for as long as they come, and return why they stopped."""
    lines = Lines(stdout, forgiving=True)
    try:
        while line := await lines.receive():
            with suppress(ValueError, RecursionError):  # Many servers print a banner.
                await to.send(_message(line))
    except OversizedError as error:
        return f"it sent a message of more than {error.limit // 1_000_000} MB"
    return "it exited"


async def _write(messages: ObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
    async for sent in messages:
        line = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
        with suppress(anyio.BrokenResourceError, OSError):  # The reader finds out, and tells.
            await stdin.send(f"{line}\n".encode())


def _message(line: bytes) -> SessionMessage:
    # A server that slices a string can send half a surrogate pair, which the SDK cannot read.
    text = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
    mended = text.encode(errors="replace")
    return SessionMessage(types.jsonrpc_message_adapter.validate_json(mended, by_name=False))


def _spec(tool: types.Tool) -> ToolSpec:
    description = clip(tool.description or "", _DESCRIPTION_BYTES)
    # Chat APIs reject the schema of an object that lists no properties.
    return ToolSpec(tool.name, description, {"properties": {}, **_lenient(tool.input_schema)})


def _lenient(schema: Any) -> Any:
    """A schema less the patterns that llama.cpp refuses. The server checks its arguments itself."""
    if isinstance(schema, list):
        return [*map(_lenient, cast("list[Any]", schema))]
    if not isinstance(schema, dict):
        return schema
    kept = {key: _lenient(value) for key, value in cast("dict[str, Any]", schema).items()}
    if isinstance(pattern := kept.get("pattern"), str) and pattern[:1] + pattern[-1:] != "^$":
        kept["description"] = f"{kept.get('description', '')} Matches {kept.pop('pattern')}".strip()
    return kept


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=resource):
            if isinstance(resource, types.TextResourceContents):
                return resource.text
            return f"[Left out, as it is not text: {resource.uri}]"
        case types.ResourceLink():
            return f"[A link: {block.uri}]"
        case types.ImageContent() | types.AudioContent():
            return f"[Left out, as it is not text: {block.mime_type}]"
        case _:
            assert_never(block)
