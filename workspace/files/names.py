"""Finding files by name: those that match a glob, and those nearest to a path that is missing."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Final

from ...events import SaysoError
from ...privacy.ignore import walk
from ...tree import name_in, parent_of
from .operations import ShownText, legible
from .search import glob_filter

_MAX_LISTED: Final = 200
_MAX_COMPARED: Final = 20_000
_MAX_NEAREST: Final = 3


def matching(root: Path, start: Path, glob: str, skip: Callable[[str], bool]) -> ShownText:
    """The names of the files below `start` that match a glob, less the ignored ones."""
    if not start.is_dir():
        start.stat()
        raise SaysoError("`path` is not a folder.")
    prefix = "" if start == root else f"{start}/".removeprefix(f"{root}/")
    is_wanted = glob_filter(glob.removeprefix(f"{root}/"))
    found = (prefix + p for p, _ in walk(start, workspace=root) if is_wanted(p, prefix + p))
    names = [*islice((legible(name) for name in found if not skip(name)), _MAX_LISTED + 1)]
    more = ["[There are more. Use a narrower pattern.]"] if names[_MAX_LISTED:] else []
    return ShownText("\n".join([*sorted(names[:_MAX_LISTED]), *more]) or "No matches.")


def nearest(root: Path, missing: str, skip: Callable[[str], bool]) -> list[str]:
    """The workspace's files and folders whose names are most like that of a missing path."""
    by_name: defaultdict[str, set[str]] = defaultdict(set)
    for path, _ in islice(walk(root), _MAX_COMPARED):
        for each in filter(None, (path, parent_of(path))):
            by_name[_folded(name_in(each))].add(each)
    wanted = _folded(name_in(missing))
    names = [wanted] if wanted in by_name else get_close_matches(wanted, by_name, cutoff=0.75)
    paths = {_folded(p): p for name in names for p in sorted(by_name[name]) if not skip(p)}
    closest = get_close_matches(_folded(missing), paths, _MAX_NEAREST, cutoff=0)
    return [legible(paths[each]) for each in closest]


def _folded(name: str) -> str:
    """A name without what models get wrong in copying it: spaces, case and forms of a letter."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())
