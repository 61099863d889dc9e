"""Images that are dragged onto the terminal, which pastes their paths."""

import os
import re
import shlex
from contextlib import suppress
from typing import Final
from urllib.parse import unquote

_IMAGE_PATH: Final = re.compile(r"~?/.*\.(png|jpe?g|gif|webp)", re.IGNORECASE)
_FILE_URL: Final = re.compile(r"file://(?:localhost)?(/.*)", re.IGNORECASE)
_MAX_CHARS: Final = 20_000


class DroppedImages:
    """The images that were pasted. A path that is typed, or is in a longer paste, is only text."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}

    def text_for(self, paste: str) -> str:
        """What a paste puts in the draft: a mark for each image, if it is nothing but images."""
        marks = {f"[image: {path}]": path for path in _images_in(paste.strip())}
        self._paths |= marks
        return "".join(f"{mark} " for mark in marks) or paste

    def marked_in(self, prompt: str) -> tuple[str, ...]:
        return tuple(path for mark, path in self._paths.items() if mark in prompt)

    def has_stale_mark(self, prompt: str) -> bool:
        """Whether a prompt marks an image that was not pasted here, as one from a log can."""
        return len({*re.findall(r"\[image: ~?/.*?\]", prompt)}) > len(self.marked_in(prompt))


def _images_in(paste: str) -> list[str]:
    if len(paste) > _MAX_CHARS:
        return []
    readings = [paste.split("\n")]
    with suppress(ValueError):  # A quote that is never closed is part of a name.
        readings.append(shlex.split(paste))
    for words in readings:
        paths = [unquote(url[1]) if (url := _FILE_URL.fullmatch(w)) else w for w in words]
        if all(map(_is_image, paths)):
            return paths
    return []


def _is_image(path: str) -> bool:
    # pathlib raises at a name that is too long, and at a folder that is closed.
    return bool(_IMAGE_PATH.fullmatch(path)) and os.path.isfile(os.path.expanduser(path))  # noqa: PTH111, PTH113
