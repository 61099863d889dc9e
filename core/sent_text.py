"""The text in a request's body, with compression and escapes undone, so that it can be searched."""

import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Final, cast
from urllib.parse import unquote_plus

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_BODY_BYTES: Final = 64_000_000

_MAX_VALUES: Final = 2_000_000
"""A tiny value takes some twenty times its size in memory."""
_GZIP_OR_ZLIB: Final = 47
_JSON_STARTS: Final = ("{", "[", '"')


def readable(body: bytes, encoding: str = "", *, frame: bool = True) -> str:
    return "\n".join(texts_in(body, encoding, frame=frame))


def texts_in(body: bytes, encoding: str = "", *, frame: bool = True) -> list[str]:
    """Each once. ValueError for a body that cannot be unpacked, or has too many values.

    With no `frame`, a request to a model gives only its strings, and not the JSON around them.
    """
    text = _unpacked(body, encoding).decode(errors="replace")
    if not frame:
        match _parsed(text):
            case {"model": str()} as request:
                return [*dict.fromkeys(_strings(request))]
            case _:
                pass
    return [*dict.fromkeys(_unescaped(text))]


def _unpacked(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding in ("gzip", "deflate", "zstd"):
        reader = (
            zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(_GZIP_OR_ZLIB)
        )
        with suppress(zlib.error, zstd.ZstdError):
            data = reader.decompress(body, MAX_BODY_BYTES)
            if reader.eof and not reader.unused_data:
                return data
    raise ValueError(f"its body is not {encoding[:20]} that sayso can unpack, or is too large")


def _parsed(text: str) -> object:
    """None if it is not JSON."""
    if not text.lstrip().startswith(_JSON_STARTS):
        return None
    if sum(map(text.count, ",[{")) > _MAX_VALUES:
        raise ValueError(f"its body is JSON of more than {_MAX_VALUES:,} values")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _unescaped(text: str) -> Iterator[str]:
    """The text itself, and the strings of its JSON or the values of its form."""
    if "\\" in text:
        yield from _strings(text)
    else:
        yield text
    if not text.lstrip().startswith(_JSON_STARTS):
        yield unquote_plus(text)


def _strings(value: object) -> Iterator[str]:
    """With those of any JSON in them, as a tool's arguments are."""
    pending = [value]
    while pending:
        match value := pending.pop():
            case str():
                yield value
                pending.append(_parsed(value))
            case list():
                pending += reversed(cast(list[object], value))
            case dict():
                pairs = reversed(cast(dict[str, object], value).items())
                pending += (part for key, item in pairs for part in (item, key))
            case _:
                pass
