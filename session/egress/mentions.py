"""What a prompt names with an @: a file, some of its lines, a folder or an image.

An @ never leads out of the workspace, as a repository's command file can write one. Only an image
that the person drags in may come from outside.
"""

import os
import re
import unicodedata
from collections.abc import Sequence
from itertools import filterfalse, islice
from pathlib import Path
from typing import Final

from msgspec import Struct

from ...core.consent.tool_policy import BEYOND_BOUNDS
from ...core.handoff.brief import Attachment
from ...core.text import MAX_IMAGE_BYTES, file_start, one_line
from ...events import Image, SaysoError
from ...patterns import regex
from ...privacy.redactor import FROM_A_PROGRAM
from ...textfile import open_text, regular
from ...workspace.files.operations import legible, open_shown
from ...workspace.paths import Place, locate
from ..workspace import Workspace

_UNSPACED: Final = "\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\uffef\U00020000-\U0003ffff"
"""The scripts in which a word can touch the next, from Thai to Chinese, with their punctuation."""
_MARKS: Final = "\xa1\xab\xbb\xbf\u060c\u061b\u061f\u06d4\u0964\u0965\u200e-\u2027"
"""Other scripts' punctuation, quotation marks, and the marks for the direction of writing."""
_MENTION: Final = regex(rf'(?<![^\s({_UNSPACED}{_MARKS}])[@\uff20](?="([^"\n]+)"|(\S{{1,1000}}))')
_NAME_ENDS: Final = regex(rf"(?<=[A-Za-z0-9])[{_UNSPACED}]|(?!\w)[{_UNSPACED}{_MARKS}]")
_FENCED: Final = regex(r"^(`{3,})[^`\n]*\n.*?^\1$", re.MULTILINE | re.DOTALL)
"""A fenced block. It was piped in or attached, so an @ in it is not the person's."""
_LINES: Final = regex(r"(.+?)(?::|#L)(\d{1,9})(?:-L?(\d{1,9}))?")
_MAX_MENTIONS: Final = 20
_MAX_CHARS: Final = 50_000
_MAX_NAMES: Final = 500
_IMAGES: Final = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "gif": "gif", "webp": "webp"}
_IMAGE_START: Final = (
    rb"(?s)(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF.{4}WEBP)"
)


class Mentioned(Struct):
    attached: list[Attachment] = []
    images: list[Image] = []
    notices: list[str] = []


def has_mentions(prompt: str) -> bool:
    return bool(_words(prompt))


def could_mention(text: str) -> bool:
    """Whether a text would name something with an @, if it were put in the middle of a prompt."""
    return _MENTION.search(text) is not None


def _words(prompt: str) -> list[str]:
    written = prompt.partition(FROM_A_PROGRAM)[0]  # A program's words attach nothing.
    found = _MENTION.findall(_FENCED.sub("", written))
    return [*dict.fromkeys(quoted or bare.rstrip(".,;:!?)") for quoted, bare in found)]


def mentioned(workspace: Workspace, prompt: str) -> Mentioned:
    found, words = Mentioned(), _words(prompt)
    for word in words[:_MAX_MENTIONS]:
        try:
            given = _take(workspace, _name_in(workspace, word))
        except (OSError, ValueError, SaysoError) as error:
            if re.search(r"\w[./]", word):  # Any other may be a name, or a decorator.
                found.notices.append(f"@{one_line(word)} is not attached: {_why(error)}")
        else:
            if isinstance(given, Image):
                found.images.append(given)
            elif given not in found.attached:
                found.attached.append(given)
    if any(re.search(r"\w[./]", word) for word in words[_MAX_MENTIONS:]):
        found.notices.append(f"Only the first {_MAX_MENTIONS} names with an @ are attached.")
    return found


def dropped_images(workspace: Workspace, paths: Sequence[str]) -> list[Image]:
    """The images that a person dragged in. Raises if any of them cannot go with the prompt."""
    if len(paths) > _MAX_MENTIONS:
        raise SaysoError(f"A prompt can have {_MAX_MENTIONS} images. Take some out.")
    images: list[Image] = []
    for path in paths:
        try:
            images.append(_dropped(workspace, locate(workspace.root, path)))
        except (OSError, ValueError, SaysoError) as error:
            raise SaysoError(f"{path} cannot be attached: {_why(error)}") from None
    return images


def _dropped(workspace: Workspace, place: Place) -> Image:
    for name in (place.name, place.alias):
        if workspace.privacy.is_private(name) or "/." in f"/{name}":
            raise SaysoError("It is private or hidden. Take it out of the prompt.")
    data = _image_bytes(place.path)
    if not (kind := re.match(_IMAGE_START, data)):
        raise SaysoError("It is not a PNG, JPEG, GIF or WebP image.")
    return Image(place.name, f"image/{kind.lastgroup}", data)


def _image_bytes(path: Path) -> bytes:
    if regular(path).st_size > MAX_IMAGE_BYTES:
        raise SaysoError("It is larger than the limit of 5 MB.")
    return path.read_bytes()


def _why(error: Exception) -> object:
    return error.strerror if isinstance(error, OSError) else error


def _name_in(workspace: Workspace, word: str) -> str:
    """The longest start of a word that names a file, where the sentence goes on with no space."""
    ends = [found.start() for found in _NAME_ENDS.finditer(word, 1)]
    for start in (word, *(word[:end] for end in reversed(ends))):
        for name in (start, *(unicodedata.normalize(form, start) for form in ("NFC", "NFD"))):
            lines = _LINES.fullmatch(name)
            if any(
                os.path.lexists(workspace.root / n) for n in (name, lines[1] if lines else name)
            ):
                return name
    return word


def _take(workspace: Workspace, word: str) -> Attachment | Image:
    place, lines = locate(workspace.root, word), _LINES.fullmatch(word)
    if lines and place.path.exists():
        lines = None
    place = locate(workspace.root, lines[1]) if lines else place
    if place.zone == "outside":
        raise SaysoError("It is outside the workspace.")
    name, is_folder = place.known_as(workspace.privacy), place.path.is_dir()
    if not workspace.view.covers(f"{place.name}/" if is_folder else place.name):
        raise SaysoError(BEYOND_BOUNDS)
    if is_folder:
        return Attachment(f"{name}/", _listing(workspace, place))
    if kind := _IMAGES.get(place.path.suffix.lower()[1:]):
        return Image(name, f"image/{kind}", _image_bytes(place.path))
    with open_text(place.path) if lines else open_shown(place.path) as file:
        if not lines:
            return Attachment(name, file_start(file.read(_MAX_CHARS + 1), _MAX_CHARS))
        first, last = sorted((max(int(lines[2]), 1), max(int(lines[3] or lines[2]), 1)))
        if not (text := "".join(islice(file, first - 1, min(last, first + _MAX_CHARS)))):
            raise SaysoError(f"It has no line {first}.")
    return Attachment(name, f"[Lines {first}-{last}]\n{file_start(text, _MAX_CHARS)}")


def _listing(workspace: Workspace, folder: Place) -> str:
    paths = sorted(f"{path}{'/' if path.is_dir() else ''}" for path in folder.path.iterdir())
    public = filterfalse(workspace.privacy.is_private, paths)
    shown = (p for p in public if workspace.view.covers(p.removeprefix(f"{workspace.root}/")))
    names = [legible(path.removeprefix(f"{folder.path}/")) for path in shown]
    return "\n".join([*names[:_MAX_NAMES], "[There are more.]"] if names[_MAX_NAMES:] else names)
