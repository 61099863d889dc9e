"""Where avante.nvim and CodeCompanion differ from other clients."""

import re
from collections.abc import Sequence
from typing import Final

from ...wire.content import Block, Resource, ResourceContents, ResourceLink, TextContent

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


def is_codecompanion(client: str | None) -> bool:
    return "codecompanion" in (client or "").lower()


def standard(blocks: Sequence[Block]) -> list[Block]:
    """Both send attachments as text, which would pass for typed and hide a command like /plan."""
    return _without_history([_as_attachment(block) for block in blocks])


def _as_attachment(block: Block) -> Block:
    if file := _match(_AVANTE_SELECTION, block) or _match(_COMPANION_RULES, block):
        return Resource(ResourceContents(file[1], file[2]))
    if link := _match(_COMPANION_FILE, block):
        return ResourceLink(link[1], link[1])
    return block


def _without_history(blocks: list[Block]) -> list[Block]:
    """avante.nvim sends its latest messages, newest first, and calls them all "previous".

    The first is what was just typed. The session has the others already.
    """
    if blocks and _match(_AVANTE_FOOTER, blocks[-1]):
        for index, block in enumerate(blocks):
            if message := _match(_AVANTE_MESSAGE, block):
                return [*blocks[:index], TextContent(message[1])]
    return blocks


def _match(pattern: re.Pattern[str], block: Block) -> re.Match[str] | None:
    return pattern.fullmatch(block.text) if isinstance(block, TextContent) else None
