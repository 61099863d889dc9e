"""Content that a rollback could not put back in its place, as when a person has used the name."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from ..events import FileState
from .blobs import Blobs, write_atomically
from .snapshots import content_of, is_inside, stamp_of

_SUFFIX: Final = ".orig"
"""What git's merge tools use. A file with it is private if it would be without."""


class Stranded(NamedTuple):
    path: str
    state: FileState
    edited_from: FileState | None = None
    """For a person's version, the engine's that came before it."""


def set_aside(
    root: Path, blobs: Blobs, stranded: Iterable[Stranded], touched: Collection[str]
) -> Iterator[str]:
    """Write whatever is in none of the `touched` files next to its old place, and say where."""
    for each in stranded:
        if not (stat.S_ISREG(each.state.mode) and is_inside(root, each.path)):
            continue
        text, original, names = blobs.load(each.state), blobs.held(each.state), [each.path]
        while os.path.lexists(root / names[-1]):
            names.append(names[-1] + _SUFFIX)
        if not (text or original) or _survives(root, blobs, each, {*touched, *names}):
            continue
        with suppress(OSError):
            (place := root / names[-1]).parent.mkdir(parents=True, exist_ok=True)
            if original:
                os.link(original, place)
            elif text:
                write_atomically(place, text, each.state.mode)
            yield names[-1]


def _survives(root: Path, blobs: Blobs, stranded: Stranded, paths: Iterable[str]) -> bool:
    text = blobs.load(stranded.state)
    earlier = stranded.edited_from and blobs.load(stranded.edited_from)
    for path in paths:
        if not (is_inside(root, path) and (stamp := stamp_of(root / path))):
            continue
        if text is None:
            if stamp.inode == stranded.state.inode:
                return True
        elif (now := content_of(root / path, stamp)) and text in now:
            return True
        elif now and path == stranded.path:
            missing = _lines(text) - _lines(now)
            # A file that was only edited has lost no more than the edit took out.
            if missing <= _lines(earlier) if earlier else 2 * len(missing) < len(_lines(text)):
                return True
    return False


def _lines(text: bytes) -> set[bytes]:
    return set(text.splitlines())
