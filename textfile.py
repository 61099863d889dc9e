"""The one place where a person's file becomes text, and text becomes that file's bytes again.

A BOM says what the encoding is. Any other file is taken for UTF-8, and its bytes that are not are
shown as U+FFFD and written back as they were.
"""

import io
import os
import stat
from collections import Counter, defaultdict, deque
from pathlib import Path
from typing import Final, Self, TextIO

from msgspec import Struct

from .core.text import size_text
from .events import SaysoError
from .patterns import regex

LINE_END: Final = regex(r"(?:\r\n|\r(?!\n)|(?<!\r)\n)")

_BOM: Final = "\ufeff"
# UTF-32's little-endian BOM starts with UTF-16's, so it comes first.
_ENCODINGS: Final = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_HEAD_BYTES: Final = 8192
_LINE: Final = regex(r"(?<![^\r\n])([^\r\n]*+)(\r\n?|\n)")
_NOT_ASCII: Final = regex(r"[^\x00-\x7f]")
_NOT_UTF8: Final = regex("[\udc80-\udcff]")


class Encoding(Struct, frozen=True):
    name: str = "utf-8"
    bom: bytes = b""

    @property
    def lossless(self) -> str:
        """The error handler under which malformed text is written back as it was read."""
        return "surrogateescape" if self.name == "utf-8" else "surrogatepass"


class Document(Struct, frozen=True):
    """A file's text with its own line ends, and all else that it takes to write it back."""

    text: str = ""
    encoding: Encoding = Encoding()

    @classmethod
    def load(cls, path: Path) -> Self:
        encoding = encoding_of(path)
        data = path.read_bytes().removeprefix(encoding.bom)
        return cls(data.decode(encoding.name, encoding.lossless), encoding)

    @property
    def shown(self) -> str:
        """What `read_text` gives."""
        data = self.text.encode(self.encoding.name, self.encoding.lossless)
        return plain(data.decode(self.encoding.name, "replace"))

    def styled(self, text: str) -> str:
        """Give each line the end that it has in the file, and a new one the file's usual end."""
        if self.text or self.encoding.bom:
            text = text.removeprefix(_BOM)
        if "\r" not in self.text:
            return LINE_END.sub("\n", text) if "\n" in self.text else text
        [(usual, _)] = Counter(LINE_END.findall(self.text)).most_common(1)
        ends: defaultdict[str, deque[str]] = defaultdict(deque)
        for line, end in _LINE.findall(self.text):
            ends[line].append(end)
        return _LINE.sub(lambda m: m[1] + (ends[m[1]].popleft() if ends[m[1]] else usual), text)

    def encode(self, text: str) -> bytes:
        """The file's bytes, were this its text."""
        if _NOT_UTF8.search(self.text) and (
            Counter(_NOT_ASCII.findall(text)) - Counter(_NOT_ASCII.findall(self.text))
        ):
            raise SaysoError(
                "The file's encoding is not UTF-8, and this text would mix the two. "
                "Use edit_file, and add only ASCII."
            )
        return self.encoding.bom + text.encode(self.encoding.name, self.encoding.lossless)


def read_text(path: Path) -> str:
    """A file as a model sees it: LF line ends and no BOM. SaysoError if it is not text."""
    with open_text(path) as file:
        return file.read()


def open_text(path: Path) -> TextIO:
    """Like `read_text`, for a file that may be too large to hold."""
    encoding = encoding_of(path)
    file = path.open("rb")
    file.seek(len(encoding.bom))
    return io.TextIOWrapper(file, encoding.name, "replace")


def read_utf8(path: Path, errors: str = "strict") -> str:
    """Settings or rules, as the program that owns them reads them: UTF-8, with any BOM left out."""
    return path.read_text("utf-8-sig", errors)


def plain(text: str) -> str:
    """Text as it would read from a file."""
    return text.removeprefix(_BOM).replace("\r\n", "\n").replace("\r", "\n")


def encoding_of(path: Path) -> Encoding:
    size = regular(path).st_size
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    encoding = _marked(head)
    if "\0" in head.decode(encoding.name, "replace"):
        raise SaysoError(f"This is a binary file of {size_text(size)}.")
    return encoding


def decode(data: bytes) -> str:
    """Whatever text there is in any bytes. Without its NULs, UTF-16 reads even with no BOM."""
    return plain(data.decode(_marked(data).name, "replace")).replace("\0", "")


def _marked(head: bytes) -> Encoding:
    marked = (Encoding(name, _BOM.encode(name)) for name in _ENCODINGS)
    return next((each for each in marked if head.startswith(each.bom)), Encoding())


def regular(path: Path) -> os.stat_result:
    """Opening a FIFO or a device could block for ever."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise SaysoError("This is not a regular file, but a folder, a pipe or a device.")
    return status
