"""A subfolder's own instructions, which come with the first result of a tool that works there."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Final

from ...core.handoff.brief import INSTRUCTIONS_FROM, Attachment, instructions_within
from ...events import Used
from ...privacy.repository import folders_down, top_of
from ...workspace.files.instructions import InstructionReader, own_file
from ..host import ToolHost

_HEADING: Final = f"\n\n{INSTRUCTIONS_FROM}{{}}]\n"


def folder_instructions(
    host: ToolHost, path: Path, known: Collection[str], limit: int
) -> tuple[tuple[Attachment, ...], list[str]]:
    """The instructions on the way to a path that are not yet `known`, and notices of any cuts."""
    root, is_seen = host.root, host.view.holds if host.view else None
    folders = folders_down(root, path)[1:]
    files = [f for f in map(own_file, folders) if str(f.relative_to(root)) not in known]
    reader = InstructionReader(root, top_of(root) or root, host.shell.privacy, is_seen)
    for file in files:
        reader.add_import(file)
    new = [each for each in reader.found if each.path not in known and root / each.path != path]
    fitted, cuts = instructions_within(new, limit)
    return fitted, [*reader.notices, *cuts] if new else []


def as_appendix(instructions: Iterable[Attachment]) -> str:
    return "".join(_HEADING.format(each.path) + each.text.rstrip() for each in instructions)


def split_appendix(used: Used) -> tuple[str, Sequence[str]]:
    """A call's own output, and the names of the instruction files that follow it."""
    names = [name for name in used.files if _HEADING.format(name) in used.output]
    starts = (used.output.rindex(_HEADING.format(name)) for name in names)
    return used.output[: min(starts, default=None)], names
