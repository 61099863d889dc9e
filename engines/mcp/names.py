"""The names by which a model knows servers' tools."""

import re
from collections.abc import Container
from hashlib import sha256
from typing import Final

_VALID: Final = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
"""What every chat API accepts."""


def tool_name(server: str, tool: str, taken: Container[str]) -> str:
    """`server__tool`, or a likeness with a digest. No built-in tool has two underscores."""
    name = f"{server}__{tool}"
    while name in taken or not _VALID.fullmatch(name):
        digest = sha256(repr((server, tool, name)).encode()).hexdigest()[:6]
        name = f"{_plain(server)[:20]}__{_plain(tool)[:35]}_{digest}"
    return name


def server_of(name: str) -> str:
    """The server of a tool, as it is spelled in the tool's name."""
    return name[0] + name[1:].partition("__")[0]


def _plain(text: str) -> str:
    return re.sub(r"^[0-9]|[^A-Za-z0-9]", "_", text)
