"""The copies of a file that a merge or an editor puts beside it, which are as private as it is."""

from typing import Final

from ..patterns import regex

SIDECAR_END: Final = regex(r"(\.orig|~|\.save|\.sw[a-p]|___jb_(tmp|old)___|#)+$")
_MARKED_IN_FRONT: Final = regex(r"(?<=/)[.#](?=[^/]+$)")


def originals_of(path: str) -> set[str]:
    """The files that an absolute path may be a copy of. Vim and Emacs mark both ends of a name."""
    if not (end := SIDECAR_END.search(path)):
        return set()
    stem = path[: end.start()]
    return {stem, _MARKED_IN_FRONT.sub("", stem)}
