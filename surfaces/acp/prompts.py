"""An ACP prompt's blocks as a command to a session, in whichever dialect the editor sends them."""

import re
from collections.abc import Collection, Sequence
from typing import Final, assert_never
from urllib.parse import unquote

from msgspec.structs import replace

from ... import events as ev
from ...core.text import fenced
from ...wire import content
from ...wire.framing import Code, RpcError
from ..slash import interpret
from .markdown import span

_AVANTE_FOOTER: Final = re.compile(
    r"<system_context>Continuing from previous session with \d+ recent user messages"
    r"</system_context>"
)
_AVANTE_MESSAGE: Final = re.compile(r"(?s)<previous_user_message>(.*)</previous_user_message>")
_AVANTE_SELECTION: Final = re.compile(
    r"<selected_code>\n<path>(.*)</path>\n<snippet>((?s:.*))</snippet>\n</selected_code>"
)
_COMPANION_RULES: Final = re.compile(r"Sharing `(.*)`:\n\n---\n((?s:.*))\n---")
_COMPANION_FILE: Final = re.compile(r"Sharing the following file as context: (.*)")


def interpret_blocks(
    blocks: Sequence[content.Block], own: Collection[str] = ()
) -> ev.Command | ev.Receipt:
    """What an editor's prompt means. Attachments join a prompt, and are never a command."""
    blocks = _standard(blocks)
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
    text = "\n\n".join([prompt.text, *attached]) or ("(See the image.)" if images else "")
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


def is_codecompanion(client: str | None) -> bool:
    return "codecompanion" in (client or "").lower()


def _standard(blocks: Sequence[content.Block]) -> list[content.Block]:
    """Undo the habits of avante.nvim and CodeCompanion, which send attachments as text.

    That would pass for typed, and hide a command like /plan.
    """
    return _without_history([_as_attachment(block) for block in blocks])


def _as_attachment(block: content.Block) -> content.Block:
    if file := _match(_AVANTE_SELECTION, block) or _match(_COMPANION_RULES, block):
        return content.Resource(content.ResourceContents(file[1], file[2]))
    if link := _match(_COMPANION_FILE, block):
        return content.ResourceLink(link[1], link[1])
    return block


def _without_history(blocks: list[content.Block]) -> list[content.Block]:
    """Drop the earlier messages that avante.nvim repeats, which the session has already.

    It sends them newest first, and calls them all "previous". The first is what was just typed.
    """
    if blocks and _match(_AVANTE_FOOTER, blocks[-1]):
        for index, block in enumerate(blocks):
            if message := _match(_AVANTE_MESSAGE, block):
                return [*blocks[:index], content.TextContent(message[1])]
    return blocks


def _match(pattern: re.Pattern[str], block: content.Block) -> re.Match[str] | None:
    return pattern.fullmatch(block.text) if isinstance(block, content.TextContent) else None
