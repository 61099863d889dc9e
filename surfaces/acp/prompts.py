"""A prompt's blocks, as a command to a session."""

from collections.abc import Collection, Sequence
from typing import assert_never
from urllib.parse import unquote

from msgspec.structs import replace

from ... import events as ev
from ...core.text import fenced
from ...wire import content
from ...wire.framing import Code, RpcError
from ..slash import interpret
from .dialects import standard
from .markdown import span


def interpret_blocks(
    blocks: Sequence[content.Block], own: Collection[str] = ()
) -> ev.Command | ev.Receipt:
    """Only typed text can be a command. An editor's attachments join a prompt, and nothing else."""
    blocks = standard(blocks)
    typed = interpret(
        _joined([block.text for block in blocks if isinstance(block, content.TextContent)]), own
    )
    if not isinstance(typed, ev.Prompt):
        return typed
    # Clients put attachments first too, which must not push a command off the start of the text.
    if typed != ev.Prompt(typed.text) or typed.text.startswith("/"):
        first = next(block for block in blocks if isinstance(block, content.TextContent))
        blocks = [first, *(block for block in blocks if block is not first)]
    inline: list[str] = []
    attached: list[str] = []
    images: list[ev.Image] = []
    for block in blocks:
        match block:
            case content.TextContent(text):
                inline.append(text)
            case content.ResourceLink(uri):
                inline.append(_mention(uri))
            case content.Resource(content.ResourceContents(uri, str(text))):
                inline.append(_mention(uri))
                attached.append(f"{_mention(uri)}:\n{fenced(text, '')}")
            case content.ImageContent(data, media_type):
                images.append(ev.Image(f"image {len(images) + 1}", media_type, data))
            case content.Resource(resource):
                raise _not_text(resource.uri)
            case content.UnknownContent(name):
                raise _not_text(f"the {name}")
            case _:
                assert_never(block)
    whole = interpret(_joined(inline), own)
    prompt = whole if isinstance(whole, ev.Prompt) else typed
    text = "\n\n".join([prompt.text, *attached]) or "(See the image.)" * bool(images)
    return replace(prompt, text=text, images=tuple(images))


def _joined(pieces: Sequence[str]) -> str:
    text = ""
    for piece in pieces:
        text += f" {piece}" if text[-1:].strip() and piece[:1].strip() else piece
    try:
        text.encode()
    except UnicodeEncodeError as error:
        message = "The text holds half of a Unicode character. Remove it, and send again."
        raise RpcError(Code.INVALID_PARAMS, message) from error
    return text


def _mention(uri: str) -> str:
    return span(unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri)


def _not_text(what: str) -> RpcError:
    return RpcError(
        Code.INVALID_PARAMS, f"sayso reads only text and images. Remove {what}, and send again."
    )
