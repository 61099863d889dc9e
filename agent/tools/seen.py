"""What the model has seen of each file, worked out from what it was sent. No I/O.

It is the text that counts, and not the call: a page, a cut line or a withheld secret leaves the
model with less than the file, and so does any change that was not its own.
"""

import io
from collections import defaultdict
from contextlib import suppress
from itertools import count
from typing import Final

from msgspec.structs import replace

from ...core.line_numbers import without_numbers
from ...events import SaysoError, Used
from ...textfile import plain
from ...workspace.files.operations import PAGE_NOTE
from ...workspace.files.substitute import substitute
from ..parsing.reply import ModelCall
from .definitions import EditFile, ReadFile, WriteFile, parse
from .folder_instructions import split_appendix

SAVED: Final = "Saved {}."
"""The first line of the result of a tool call that changed a file."""
_END: Final = ""
"""The mark that stands after a file's last line."""


class SeenFiles:
    """What the model knows of each file, from the texts and tool results that it was sent."""

    def __init__(self, *, has_numbers: bool = False) -> None:
        self._has_numbers = has_numbers
        self._steps: defaultdict[str, list[str | Used]] = defaultdict(list)

    def add_text(self, name: str, text: str) -> None:
        self._steps[name].append(text)

    def add_call(self, used: Used) -> None:
        output, instructions = split_appendix(used)
        if self._has_numbers and used.tool == "read_file" and "→" in output[:12]:
            output = without_numbers(output)
        for name in used.files:
            if name not in instructions:
                self._steps[name].append(replace(used, output=output))

    def text_of(self, name: str) -> str | None:
        """A whole file as the model has reason to think it is, or None if it has seen less."""
        lines: dict[int, str] = {}
        for step in self._steps[name]:
            lines = _numbered(step) if isinstance(step, str) else _after(step, name, lines)
        return _joined(lines)


def _after(used: Used, name: str, lines: dict[int, str]) -> dict[int, str]:
    is_saved = f"{used.output}\n".startswith(f"{SAVED.format(name)}\n")
    match parse(ModelCall(used.tool, used.arguments), ())[1]:
        case ReadFile(offset=offset):
            page, notes = PAGE_NOTE.subn("", used.output)
            return lines | _numbered(page, offset or 1, is_last=not notes)
        case WriteFile(content=content, append=append) if is_saved:
            return _numbered((_joined(lines) or "") + content if append else content)
        case EditFile(old=old, new=new, replace_all=everywhere) if is_saved and (
            text := _joined(lines)
        ):
            with suppress(SaysoError):
                return _numbered(substitute(text, old, new, everywhere=everywhere))
            return {}
        case _:
            return lines


def _numbered(text: str, first: int = 1, *, is_last: bool = True) -> dict[int, str]:
    lines = io.StringIO(plain(text)).readlines()
    return dict(enumerate([*lines, _END] if is_last else lines, first))


def _joined(lines: dict[int, str]) -> str | None:
    end = next(number for number in count(1) if not lines.get(number))
    return "".join(lines[number] for number in range(1, end)) if end in lines else None
