"""The one place where a person's file becomes text, and text becomes that file's bytes again.

A BOM says what the encoding is. Any other file is taken for UTF-8, and its bytes that are not are
shown as U+FFFD and written back as they were. As in POSIX, a text holds no NUL. Decoding alone
cannot tell: it would refuse Latin-1, or else let UTF-8 be added to UTF-16 that has no BOM.
"""

import codecs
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
_HEAD_BYTES: Final = 8192
_LINE: Final = regex(r"(?<![^\r\n])([^\r\n]*+)(\r\n?|\n)")
_NOT_ASCII: Final = regex(r"[^\x00-\x7f]")
_NOT_UTF8: Final = regex("[\udc80-\udcff]")


class Encoding(Struct, frozen=True):
    bom: bytes = b""
    reader: str = "utf-8"
    """The codec that reads the file, and leaves out its BOM."""
    writer: str = "utf-8"
    """The codec that writes what follows the BOM, in the file's own byte order."""
    lossless: str = "surrogateescape"
    """The error handler under which malformed text is written back as it was read."""

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.writer, self.lossless)


# UTF-32's little-endian BOM starts with UTF-16's, so it comes first.
_ENCODINGS: Final = (
    Encoding(codecs.BOM_UTF32_LE, "utf-32", "utf-32-le", "surrogatepass"),
    Encoding(codecs.BOM_UTF32_BE, "utf-32", "utf-32-be", "surrogatepass"),
    Encoding(codecs.BOM_UTF16_LE, "utf-16", "utf-16-le", "surrogatepass"),
    Encoding(codecs.BOM_UTF16_BE, "utf-16", "utf-16-be", "surrogatepass"),
    Encoding(codecs.BOM_UTF8, "utf-8-sig"),
    Encoding(),
)


class Document(Struct, frozen=True):
    """A file's text with its own line ends, and all else that it takes to write it back."""

    text: str = ""
    encoding: Encoding = Encoding()

    @classmethod
    def load(cls, path: Path) -> Self:
        encoding_of(path)  # Refuses what is not text.
        return cls.of(path.read_bytes())

    @classmethod
    def of(cls, data: bytes) -> Self:
        encoding = _encoding(data)
        return cls(data.decode(encoding.reader, encoding.lossless), encoding)

    @property
    def shown(self) -> str:
        """The text as a model sees it: LF line ends, and U+FFFD for malformed bytes."""
        return decode(self.encoding.encode(self.text))

    def styled(self, text: str) -> str:
        """`text` with this file's line ends: a line that it has keeps its own, others the usual."""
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
        """The file's bytes, were `text` its text. Refuses to mix UTF-8 with another encoding."""
        if _NOT_UTF8.search(self.text) and (
            Counter(_NOT_ASCII.findall(text)) - Counter(_NOT_ASCII.findall(self.text))
        ):
            raise SaysoError(
                "The file's encoding is not UTF-8, and this text would mix the two. "
                "Use edit_file, and add only ASCII."
            )
        return self.encoding.encode(text)


def read_text(path: Path) -> str:
    """A file as a model sees it: LF line ends and no BOM. SaysoError if it is not text."""
    with open_text(path) as file:
        return file.read()


def open_text(path: Path) -> TextIO:
    """Open a text file to read it in parts, with LF line ends and no BOM."""
    return path.open(encoding=encoding_of(path).reader, errors="replace")


def read_utf8(path: Path, errors: str = "strict") -> str:
    """Settings or rules, as the program that owns them reads them: UTF-8, with any BOM left out."""
    return path.read_text("utf-8-sig", errors)


def plain(text: str) -> str:
    """`text` with LF line ends and no BOM, as it would read from a file."""
    return text.removeprefix(_BOM).replace("\r\n", "\n").replace("\r", "\n")


def decode(data: bytes) -> str:
    """Any bytes as text, as a model would see a file that held them."""
    return plain(data.decode(_encoding(data).reader, "replace"))


def is_text(data: bytes) -> bool:
    return "\0" not in decode(data)


def has_lines(data: bytes) -> bool:
    """Whether bytes are a text that can be split at each LF byte, which UTF-16 cannot."""
    return _encoding(data).writer == "utf-8" and b"\0" not in data


def restyled(old: bytes, new: bytes) -> bytes:
    """A file's new bytes with the BOM and the line ends of its old ones, if both have lines."""
    if not (has_lines(old) and has_lines(new)):
        return new
    before, after = Document.of(old), Document.of(new)
    return before.encoding.encode(before.styled(after.text))


def encoding_of(path: Path) -> Encoding:
    """The encoding of a text file. Any other file is refused with a SaysoError."""
    size = regular(path).st_size
    with path.open("rb") as file:
        if not is_text(head := file.read(_HEAD_BYTES)):
            raise SaysoError(f"This is a binary file of {size_text(size)}.")
    return _encoding(head)


def regular(path: Path) -> os.stat_result:
    """The status of a regular file. Others are refused: a FIFO or a device could block for ever."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise SaysoError("This is not a regular file, but a folder, a pipe or a device.")
    return status


def _encoding(data: bytes) -> Encoding:
    return next(each for each in _ENCODINGS if data.startswith(each.bom))
