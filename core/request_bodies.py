"""The bodies of requests: how they are stored, and the text that a search finds in them.

A request to a model repeats the one before it. So a body is compressed with zstd, and an earlier
body is the prefix that it may refer to. An engine can hold several conversations at once, so that
is whichever of the last few it is most like.
"""

import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Final, cast
from urllib.parse import unquote_plus

from ..events import RequestSent

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_BODY_BYTES: Final = 64_000_000
_RECENT: Final = 4
"""How many earlier bodies a new one may refer to. This is part of the stored format."""
_SAMPLES: Final = 8
_SAMPLE_BYTES: Final = 48
_MAX_VALUES: Final = 2_000_000
"""A bound on a body's JSON values, as a tiny one takes twenty times its size in memory."""
_GZIP_OR_ZLIB: Final = 47
_JSON_STARTS: Final = ("{", "[", '"')


class Bodies:
    """Packs or unpacks a log's bodies. Give them in order to `pack` and `add`, or to `unpack`."""

    def __init__(self) -> None:
        self._recent: dict[int, bytes] = {}

    def pack(self, body: bytes) -> tuple[int | None, bytes]:
        """The `base` and the `delta` with which a `request_sent` event stores a body."""
        if not body:
            return None, b""
        starts = range(0, len(body), len(body) // _SAMPLES + 1)
        samples = [body[at : at + _SAMPLE_BYTES] for at in starts]
        likeness = {seq: sum(map(old.__contains__, samples)) for seq, old in self._recent.items()}
        base = max(reversed(likeness), key=likeness.__getitem__, default=None)
        span = len(body) + (len(self._recent[base]) if base else 0)
        options: dict[int, int] = {
            zstd.CompressionParameter.window_log: min(max(span.bit_length(), 10), 27),
            zstd.CompressionParameter.enable_long_distance_matching: True,
        }
        return base, zstd.compress(body, options=options, zstd_dict=self._prefix(base))

    def add(self, seq: int, body: bytes) -> None:
        if len(body) >= _SAMPLE_BYTES:
            self._recent = dict([*self._recent.items(), (seq, body)][-_RECENT:])

    def unpack(self, seq: int, request: RequestSent) -> bytes | None:
        """A request's body, or None if it or its base was erased or left out."""
        if not request.bytes:
            return b""
        try:
            reader = zstd.ZstdDecompressor(self._prefix(request.base))
            body = reader.decompress(request.delta, MAX_BODY_BYTES)
        except (KeyError, zstd.ZstdError):
            return None
        if len(body) != request.bytes:
            return None
        self.add(seq, body)
        return body

    def _prefix(self, base: int | None) -> tuple[zstd.ZstdDict, int] | None:
        return None if base is None else zstd.ZstdDict(self._recent[base], is_raw=True).as_prefix


def readable(body: bytes, encoding: str = "", *, frame: bool = True) -> str:
    return "\n".join(texts_in(body, encoding, frame=frame))


def texts_in(body: bytes, encoding: str = "", *, frame: bool = True) -> list[str]:
    """The distinct texts in a body. ValueError if it cannot be unpacked or has too many values.

    With no `frame`, a request to a model gives only its strings, and not the JSON around them.
    """
    text = unpacked(body, encoding).decode(errors="replace")
    if not frame:
        match _parsed(text):
            case {"model": str()} as request:
                return [*dict.fromkeys(strings_in(request))]
            case _:
                pass
    return [*dict.fromkeys(_unescaped(text))]


def unpacked(body: bytes, encoding: str) -> bytes:
    """A body with its Content-Encoding undone, or a ValueError."""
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
    """The JSON value in a text, or None if the text is not JSON."""
    if not text.lstrip().startswith(_JSON_STARTS):
        return None
    if sum(map(text.count, ",[{")) > _MAX_VALUES:
        raise ValueError(f"its body is JSON of more than {_MAX_VALUES:,} values")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _unescaped(text: str) -> Iterator[str]:
    """A text itself, and the strings of its JSON or the values of its form."""
    if "\\" in text:
        yield from strings_in(text)
    else:
        yield text
    if not text.lstrip().startswith(_JSON_STARTS):
        yield unquote_plus(text)


def strings_in(value: object) -> Iterator[str]:
    """The strings in a JSON value, and those of any JSON inside them, as a tool's arguments are."""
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
