"""Which paths are private."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import filterfalse
from typing import Final

_BUILT_IN: Final = re.compile(
    r"""(^|/)(
        \.env(?![^/]*\.(example|sample|template|dist|defaults?)$)[^/]*$
      | [^/]+\.(env|pem|key|p12|pfx|jks|keystore|kdbx|ppk|tfstate|tfstate\.backup|tfvars)$
      | (id_(rsa|dsa|ecdsa|ed25519)(_sk)?|credentials\.json)$
      | \.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)$
      | \.(ssh|aws|gnupg|kube|envs)/
    )""",
    re.VERBOSE,
)


class Privacy:
    """`patterns` are in .gitignore's syntax, by the folder that they are relative to.

    Each list is matched alone, so that a `!` in one cannot loosen another. Case never matters.
    `guarded` gives the absolute paths of credentials and of sayso's own files.
    """

    def __init__(
        self,
        root: str,
        patterns: Iterable[tuple[str, Sequence[str]]] = (),
        guarded: Callable[[], Iterable[str]] = tuple,
    ) -> None:
        self._root = root
        lists = [(base, lines) for base, lines in patterns if lines]
        self.bases = [base for base, _ in lists]
        self._lists = [(_as_folder(base), _matcher(lines)) for base, lines in lists]
        self._find_guarded = guarded

    @cached_property
    def _guarded(self) -> tuple[str, ...]:
        """A workspace that lies inside such a folder is not guarded with it."""
        paths = map(_as_folder, self._find_guarded())
        return tuple(filterfalse(_as_folder(self._root).startswith, paths))

    def is_guarded(self, path: str) -> bool:
        return _as_folder(posixpath.join(self._root, path)).startswith(self._guarded)

    def is_private(self, path: str) -> bool:
        """`path` is absolute, or relative to the workspace. A folder's ends in a slash."""
        return self.is_listed(path) or self.is_guarded(path)

    def is_listed(self, path: str) -> bool:
        if _BUILT_IN.search(path.lower().removeprefix(f"{self._root.lower()}/")):
            return True
        whole = posixpath.join(self._root, path).lower()
        return any(
            whole.startswith(base) and matches(whole[len(base) :]) for base, matches in self._lists
        )


def _as_folder(path: str) -> str:
    return f"{path.lower().rstrip('/')}/"


def _matcher(lines: Sequence[str]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(
        line.strip().lower().removeprefix("./") for line in lines
    ).match_file
