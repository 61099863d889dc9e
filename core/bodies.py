"""The bodies of requests, stored as what is new in each.

A request to a model repeats the one before it. So a body is compressed with zstd, and an earlier
body is the prefix that it may refer to. An engine can hold several conversations at once, so that
is whichever of the last few it is most like.
"""

from typing import Final

from ..events import RequestSent
from .sent_text import MAX_BODY_BYTES, zstd

_RECENT: Final = 4
"""Part of the stored format: a reader keeps no more."""
_SAMPLES: Final = 8
_SAMPLE_BYTES: Final = 48


class Bodies:
    """Give it a log's requests in order, either to `pack` and `add`, or to `unpack`."""

    def __init__(self) -> None:
        self._recent: dict[int, bytes] = {}

    def pack(self, body: bytes) -> tuple[int | None, bytes]:
        """The `base` and the `delta` of its event."""
        if not body:
            return None, b""
        starts = range(0, len(body), len(body) // _SAMPLES + 1)
        samples = [body[at : at + _SAMPLE_BYTES] for at in starts]
        likeness = {seq: sum(map(old.__contains__, samples)) for seq, old in self._recent.items()}
        base = max(reversed(likeness), key=likeness.__getitem__, default=None)
        reach = len(body) + (len(self._recent[base]) if base else 0)
        options: dict[int, int] = {
            zstd.CompressionParameter.window_log: min(max(reach.bit_length(), 10), 27),
            zstd.CompressionParameter.enable_long_distance_matching: True,
        }
        return base, zstd.compress(body, options=options, zstd_dict=self._prefix(base))

    def add(self, seq: int, body: bytes) -> None:
        if len(body) >= _SAMPLE_BYTES:
            self._recent = dict([*self._recent.items(), (seq, body)][-_RECENT:])

    def unpack(self, seq: int, request: RequestSent) -> bytes | None:
        """None if it was erased or left out, or if its base was."""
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
