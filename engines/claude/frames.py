"""The lines of JSON that Claude Code reads and writes in its stream-json mode.

Only what sayso uses is declared. The CLI gains frames, blocks and fields with most releases, so
those that are not named here are passed over.
"""

import json
from base64 import b64encode
from collections.abc import Sequence
from typing import Any, Final, TypeAlias

import msgspec
from msgspec import Struct

from ...events import Image
from ...wire.framing import BadFrameError

Input: TypeAlias = dict[str, Any]


class MessageBlock(Struct, frozen=True):
    """Part of a message, or a piece of one. Its `type` says which fields are set."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Input = {}
    tool_use_id: str = ""
    content: Any = ""
    is_error: bool | None = None

    @property
    def output(self) -> str:
        """A tool's result as text, with a mark in place of each image or document."""
        result = msgspec.convert(self.content, str | list[MessageBlock] | None) or ""
        if isinstance(result, str):
            return result
        return "\n".join(part.text if part.type == "text" else f"[{part.type}]" for part in result)


class ClaudeUsage(Struct, frozen=True):
    input_tokens: int | None = None
    output_tokens: int = 0
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None

    @property
    def prompt_tokens(self) -> int:
        cached = (self.cache_creation_input_tokens or 0) + (self.cache_read_input_tokens or 0)
        return (self.input_tokens or 0) + cached


class ClaudeMessage(Struct, frozen=True):
    content: str | list[MessageBlock]
    id: str = ""
    usage: ClaudeUsage | None = None

    @property
    def blocks(self) -> list[MessageBlock]:
        content = self.content
        return [MessageBlock("text", content)] if isinstance(content, str) else content


class Streamed(Struct, frozen=True):
    """An event of the API's own stream, which Claude Code passes on."""

    delta: MessageBlock = MessageBlock()
    message: ClaudeMessage | None = None
    """The message that begins with this event, if one does."""
    usage: ClaudeUsage | None = None
    """The usage of the message that ends with this event, if one does."""


class ControlQuery(Struct, frozen=True):
    subtype: str
    tool_name: str = ""
    tool_use_id: str = ""
    input: Input = {}


class _ClaudeFrame(Struct, frozen=True, tag_field="type"):
    pass


class System(_ClaudeFrame, frozen=True, tag="system"):
    subtype: str = ""
    session_id: str = ""


class StreamEvent(_ClaudeFrame, frozen=True, tag="stream_event"):
    event: Streamed
    parent_tool_use_id: str | None = None
    """The call that started the subagent, if the event comes from one."""


class Assistant(_ClaudeFrame, frozen=True, tag="assistant"):
    message: ClaudeMessage
    parent_tool_use_id: str | None = None
    error: str | None = None
    """The kind of API error, if the message is the CLI's account of one and not the model's."""


class UserFrame(_ClaudeFrame, frozen=True, tag="user"):
    message: ClaudeMessage


class ControlRequest(_ClaudeFrame, frozen=True, tag="control_request"):
    request_id: str
    request: ControlQuery


class ControlCancel(_ClaudeFrame, frozen=True, tag="control_cancel_request"):
    request_id: str


class ResultFrame(_ClaudeFrame, frozen=True, tag="result"):
    """Claude Code's last frame. An API error has the subtype `success`: only `is_error` tells."""

    subtype: str
    is_error: bool
    result: str | None = None
    errors: list[str] = []
    api_error_status: int | None = None
    terminal_reason: str | None = None
    usage: ClaudeUsage | None = None
    total_cost_usd: float | None = None


ClaudeFrame: TypeAlias = (
    System | StreamEvent | Assistant | UserFrame | ControlRequest | ControlCancel | ResultFrame
)
_KNOWN: Final = {kind.__struct_config__.tag for kind in _ClaudeFrame.__subclasses__()}
_FRAME: Final[msgspec.json.Decoder[ClaudeFrame]] = msgspec.json.Decoder(ClaudeFrame)


class _FrameType(Struct):
    type: str


def decode(line: bytes) -> ClaudeFrame | None:
    try:
        # JavaScript cuts text between the halves of a surrogate pair, which msgspec rejects.
        whole = json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace")
        known = msgspec.json.decode(whole, type=_FrameType).type in _KNOWN
        return _FRAME.decode(whole) if known else None
    except (ValueError, msgspec.DecodeError) as error:
        raise BadFrameError(f"{error}, in {line[:80]!r}") from error


def prompt(text: str, images: Sequence[Image] = ()) -> bytes:
    sources = (
        {"type": "base64", "media_type": i.media_type, "data": b64encode(i.data).decode()}
        for i in images
    )
    pictures = [{"type": "image", "source": source} for source in sources]
    content = [{"type": "text", "text": text}, *pictures] if images else text
    # Without client_composed, "@/some/path" in the text uploads that file unasked.
    return _line(type="user", message={"role": "user", "content": content}, client_composed=True)


def allow(request_id: str, arguments: Input) -> bytes:
    answer = {"behavior": "allow", "updatedInput": arguments}
    return _response(request_id, subtype="success", response=answer)


def deny(request_id: str, message: str) -> bytes:
    answer = {"behavior": "deny", "message": message}
    return _response(request_id, subtype="success", response=answer)


def unsupported(request_id: str) -> bytes:
    return _response(request_id, subtype="error", error="sayso does not support this request.")


def _response(request_id: str, **fields: object) -> bytes:
    return _line(type="control_response", response={"request_id": request_id, **fields})


def _line(**fields: object) -> bytes:
    return msgspec.json.encode(fields) + b"\n"
