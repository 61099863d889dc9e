"""A handoff of only some files: which to propose, and which paths a person may name."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Final

from anyio.to_thread import run_sync

from ...core.handoff.brief import Brief
from ...events import SaysoError, Used
from ...events.values import WHOLE_PROJECT
from ...privacy.ignore import walk
from ...tree import stamp_of
from ...workspace.paths import locate
from ..context import TurnContext
from ..workspace import Workspace
from .mentions import Mentioned, has_mentions, mentioned

_MAX_PROPOSED: Final = 12
_MAX_READ: Final = 4
"""Of the files that a local attempt only read, so many are proposed: the latest."""


async def proposed_files(context: TurnContext, consult: Brief) -> tuple[str, ...]:
    """The files that the prompt names, that a consult would quote, and that an attempt touched."""
    workspace, attempts = context.workspace, context.turn.attempts
    named = Mentioned()
    if has_mentions(consult.prompt):
        named = await run_sync(mentioned, workspace, consult.prompt)
    used = (entry for each in attempts for entry in each.entries if isinstance(entry, Used))
    read = [path for each in used if len(each.files) == 1 for path in each.files]
    wanted = (
        *(each.name for each in named.images),
        *(each.path for each in (*named.attached, *consult.evidence)),
        *(path for each in consult.tried for path in each.files),
        *[*dict.fromkeys(reversed(read))][:_MAX_READ],
    )

    def is_there(path: str) -> bool:
        return (workspace.root / path).is_file() and _is_in_view(workspace, path)

    found = islice(filter(is_there, dict.fromkeys(wanted)), _MAX_PROPOSED)
    return await run_sync(lambda: tuple(sorted(found)))


def paths_in_view(workspace: Workspace, typed: Iterable[str]) -> tuple[str, ...]:
    """Typed paths as the view names them. Raises for one that is not in the whole view."""
    names = set[str]()
    for each in typed:
        try:
            place = locate(workspace.root, each)
            is_there, is_folder = bool(each) and place.path.exists(), place.path.is_dir()
        except (OSError, ValueError) as error:
            raise SaysoError(f"{each!r} cannot be shown to an agent: {error}.") from error
        if not is_there:
            raise SaysoError(f"There is no {each!r} in {workspace.root} to show an agent.")
        if place.zone == "outside":
            raise SaysoError(f"{each!r} is outside {workspace.root}. Start sayso above both.")
        name = "" if place.path == workspace.root else place.name + ("/" if is_folder else "")
        if not name:
            raise SaysoError(f"{each!r} is the whole workspace. Name a part of it.")
        if not _is_in_view(workspace, name):
            raise SaysoError(f"{name} is private or ignored, so it is not in the view.")
        names.add(name)
    return tuple(sorted(names))


def folders_in_view(workspace: Workspace, typed: Collection[str]) -> tuple[str, ...]:
    """Typed paths for a budget, which may also be for the whole workspace."""
    parts = [each for each in typed if not each or workspace.root / each != workspace.root]
    names = paths_in_view(workspace, parts)
    return names if len(parts) == len(typed) else (WHOLE_PROJECT,)


def sizes_of(workspace: Workspace, names: Collection[str]) -> dict[str, int]:
    """The bytes of each file, and of the files that the view holds in each folder."""

    def size(name: str) -> int:
        if not name.endswith("/"):
            return stamp.size if (stamp := stamp_of(workspace.root / name)) else 0
        inside = (name + path for path, _ in walk(workspace.root / name, workspace=workspace.root))
        return sum(size(path) for path in inside if _is_in_view(workspace, path))

    return {name: size(name) for name in names}


def _is_in_view(workspace: Workspace, name: str) -> bool:
    return workspace.view.holds_if_whole(name) and not workspace.privacy.is_private(name)
