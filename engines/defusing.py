"""Making a prompt plain text, for a program that would find commands and attachments in it."""

import os
import re
from pathlib import Path
from typing import Final

_COMMAND: Final = re.compile(r"[\s\ufeff]*[/!]")
_MENTION: Final = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|([^\s#]+))')


def without_command(text: str) -> str:
    return f"The task:\n\n{text}" if _COMMAND.match(text) else text


def without_mentions(text: str, root: Path) -> str:
    """Only the name of a real file is changed, so that a decorator in code stays as it is."""

    def escaped(mention: re.Match[str]) -> str:
        name = mention[1] or mention[2].rstrip(".,;:!?)'\"`]")
        path = root / os.path.expanduser(name)  # noqa: PTH111  Path's raises on "~name.bak"
        return f"\\{mention[0]}" if name and os.path.lexists(path) else mention[0]

    return _MENTION.sub(escaped, text)
