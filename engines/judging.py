"""What a program's tool call would do, and whether a person must be asked first.

Only a read, search or edit of named places inside the workspace goes unasked. Whatever is not
understood is a question, and is taken to be able to change any file.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from anyio.to_thread import run_sync

from ..events import RequestKind, ToolKind
from ..privacy import Privacy
from ..privacy.scan import survey
from ..workspace.paths import Place, locate
from .base import Host

FILE_KINDS: Final = ("read", "search", "edit")

_LEAVES_ITS_FOLDER: Final = re.compile(r"(^|[{,])\s*[/~]|\.\.([/,}]|$)")
_WORD: Final = re.compile(r"""[^\s"'`;|&<>()=]+""")
_OUTSIDE: Final = "It is outside the workspace."


@dataclass(frozen=True, slots=True)
class Use:
    kind: ToolKind
    subject: str
    arguments: str
    question: RequestKind | None = "tool"
    reason: str = ""
    places: tuple[Place, ...] = ()
    files: tuple[str, ...] = ()
    """The files whose text is in the call or its result."""
    writes: tuple[Path, ...] | None = None
    """What it may change in the workspace; None is anything."""

    @property
    def reads(self) -> int:
        """The size of its result, as far as that can be told beforehand."""
        paths = {place.path for place in self.places if self.kind == "read"}
        return sum(path.stat().st_size for path in paths if os.path.isfile(path))  # noqa: PTH113


def judge_call(
    host: Host,
    use: Use,
    paths: Sequence[str],
    *,
    pattern: object = None,
    command: object = None,
    may_be_glob: bool = True,
) -> Use:
    """Apply the rule for its kind. `pattern` and `command` are as the model gave them."""
    try:
        written = [locate(host.root, path) for path in paths]
        # A program may tidy a path's text first, and "link/.." then leads somewhere else.
        tidied = [locate(host.root, os.path.normpath(path.strip())) for path in paths]
    except (ValueError, OSError):
        return use
    use = touching(host, use, [*written, *tidied])
    is_clear = bool(paths) and [at.path for at in written] == [at.path for at in tidied]
    names = ", ".join(dict.fromkeys(place.name for place in written))
    match use.kind:
        case "execute" if isinstance(command, str):
            return replace(use, subject=command, question="shell")
        case "fetch":
            return replace(use, writes=())
        case "read" if is_clear:
            return _reading(replace(use, subject=names))
        case "search" if is_clear and isinstance(pattern, str):
            strays = may_be_glob and _LEAVES_ITS_FOLDER.search(pattern)
            return use if strays else _reading(replace(use, subject=f"{pattern} in {names}"))
        case "edit" if is_clear:
            return _editing(replace(use, subject=names))
        case _:
            return use


def touching(host: Host, use: Use, more: Iterable[Place]) -> Use:
    """Add places to a call. A file that was asked for by a private name is logged by that too."""
    places, privacy = tuple(dict.fromkeys((*use.places, *more))), host.shell.walls.privacy
    texts = (at for at in places if use.kind in FILE_KINDS and not os.path.isdir(at.path))  # noqa: PTH112
    files = {name for at in texts for name in (at.name, at.known_as(privacy))}
    return replace(use, places=places, files=tuple(sorted(files)))


def private_name(host: Host, use: Use) -> str | None:
    """A private file that the call names, by the name that it asks for or by where that leads.

    A command can reach a file without naming it: only a sandbox stops that.
    """
    for place in (*use.places, *_named_in_command(host.root, use)):
        end = "/" * os.path.isdir(place.path)  # noqa: PTH112
        for name in (place.alias, place.name):
            if host.shell.walls.privacy.is_private(f"{host.root / name}{end}"):
                return name
    return None


async def private_in_reach(host: Host, use: Use) -> list[str]:
    """The private files that a search of a folder would open, with no sandbox to hide them."""
    if use.kind != "search" or await host.shell.is_sandboxed():
        return []
    privacy, found = host.shell.walls.privacy, list[Path]()
    for folder in {place.path for place in use.places}:
        found += await run_sync(_private_under, folder, privacy, abandon_on_cancel=True)
    return sorted(str(path).removeprefix(f"{host.root}/") for path in found)


def _private_under(folder: Path, privacy: Privacy) -> list[Path]:
    if not os.path.isdir(folder):  # noqa: PTH112
        return []
    found = survey(folder, lambda name: privacy.is_private(f"{folder}/{name}")).private
    return [path for path in found if os.path.isfile(path) or os.path.isdir(path)]  # noqa: PTH112, PTH113


def _named_in_command(root: Path, use: Use) -> Iterator[Place]:
    for word in _WORD.findall(use.subject) if use.question == "shell" else ():
        with suppress(ValueError, OSError):
            if (place := locate(root, word)).path.exists():
                yield place


def _reading(use: Use) -> Use:
    if any(place.zone == "outside" for place in use.places):
        return replace(use, question="read", reason=_OUTSIDE, writes=())
    return replace(use, question=None, writes=())


def _editing(use: Use) -> Use:
    zones = {place.zone for place in use.places}
    within = dict.fromkeys(place.path for place in use.places if place.zone != "outside")
    use = replace(use, writes=tuple(within))
    if "outside" in zones:
        reason = f"{_OUTSIDE} The change cannot be rolled back."
        return replace(use, question="write", reason=reason)
    if "protected" in zones:
        return replace(use, question="write", reason="It belongs to git or to an agent.")
    return replace(use, question=None)
