"""Which paths are private. A file is, if any of its names is, and each link gives it one more."""

# ruff: noqa: PTH111, PTH112, PTH207  pathlib raises at a closed folder or an unknown user.

import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from glob import iglob
from itertools import accumulate, filterfalse
from os.path import expanduser, isdir, normpath, realpath
from pathlib import Path
from typing import Final, TypeAlias
from unicodedata import normalize

from ..patterns import regex
from .repository import git_folders, is_top
from .scan import PASSED_OVER, Survey, survey

Patterns: TypeAlias = Iterable[tuple[str, Sequence[str]]]
"""Lists in .gitignore's syntax, each with the folder that it is relative to."""

BUILT_IN: Final = regex(
    r"""(^|/)(
        \.env(?![^/]*\.(example|sample|template|dist|defaults?)$)[^/]*$
      | [^/]+\.(env|pem|key|p12|pfx|jks|keystore|kdbx|ppk|tfstate|tfstate\.backup|tfvars)$
      | (id_(rsa|dsa|ecdsa|ed25519)(_sk)?|credentials\.json)$
      | \.(netrc|npmrc|pypirc|pgpass|htpasswd|git-credentials)$
      | \.(ssh|aws|gnupg|kube|envs)/
    )""",
    re.VERBOSE,
)
_FROM_A_WILDCARD_ON: Final = regex(r"[^/]*[*?\[\0].*")
_NO_FILES: Final = regex(r"/((dev|proc|sys)(/.*)?)?")


class Privacy:
    """Each list is matched alone, so that a `!` in one cannot loosen another. Case never matters.

    `guarded` gives the absolute paths of credentials and of sayso's own files.
    """

    def __init__(
        self, root: str, patterns: Patterns = (), guarded: Callable[[], Iterable[str]] = tuple
    ) -> None:
        self.root = Path(realpath(root))
        self.repositories: list[Path] = []
        """Those in and around the workspace, as of the last look."""
        self._aliases: dict[str, frozenset[str]] = {}
        self.kept_back: tuple[str, ...] = ()
        self.adopt(patterns, guarded)

    def adopt(self, patterns: Patterns, guarded: Callable[[], Iterable[str]]) -> None:
        self.patterns = [(base, lines) for base, lines in patterns if lines]
        self._lists = [(_as_folder(base), _matcher(lines)) for base, lines in self.patterns]
        # A workspace that lies inside a guarded folder is not guarded with it.
        holds_root = _as_folder(str(self.root)).startswith
        self._guarded = cache(lambda: tuple(filterfalse(holds_root, map(_as_folder, guarded()))))
        self.is_listed = cache(self._is_listed)
        self._resolve_patterns()

    @contextmanager
    def keeping_back(self, files: Iterable[str]) -> Generator[None]:
        """For the length of the block, these count as private, in place of any that did so."""
        before = self.kept_back
        self._keep_back(tuple(map(self._whole, files)))
        try:
            yield
        finally:
            self._keep_back(before)

    def _keep_back(self, paths: tuple[str, ...]) -> None:
        if paths != self.kept_back:
            self.kept_back, self.is_listed = paths, cache(self._is_listed)

    def is_guarded(self, path: str) -> bool:
        return _as_folder(self._whole(path)).startswith(self._guarded())

    def is_private(self, path: str) -> bool:
        """`path` is absolute, or relative to the workspace. A folder's ends in a slash."""
        return self.is_listed(path) or self.is_guarded(path)

    def look(self) -> Survey:
        """Find the private files in, around and linked from the workspace, and learn the links.

        The result's `names` are those of the workspace alone.
        """
        self._resolve_patterns()
        aliases, tops = dict(self._aliases), dict(self._tops())
        private = [*self._named_outside(), *map(Path, self.kept_back)]
        surveys: dict[Path, Survey] = {}
        while top := next((each for each in tops if each not in surveys), None):
            found = surveys[top] = self._survey(top, {f"{each}/" for each in tops})
            private += (path for path in found.private if path not in tops)
            for link in found.links:
                target = Path(realpath(top / link))
                self._alias(target, top / link, tops[top] / link)
                if any(map(target.is_relative_to, tops)) or _NO_FILES.fullmatch(str(target)):
                    continue
                if self.is_listed(f"{target}{'/' * isdir(target)}"):
                    private.append(target)
                elif isdir(target) and not PASSED_OVER.fullmatch(target.name):
                    tops[target] = tops[top] / link
        names = surveys[self.root].names
        inner = ((self.root / name).parent for name in names if name.endswith(("/.git", "/.git/")))
        around = (up for top in tops for up in (top, *top.parents))
        self.repositories = list(filter(is_top, {*inner, *around}))
        return Survey(private, names) if aliases == self._aliases else self.look()

    def _survey(self, top: Path, others: set[str]) -> Survey:
        return survey(top, lambda name: (at := f"{top}/{name}") in others or self.is_listed(at))

    def _tops(self) -> Iterator[tuple[Path, Path]]:
        """The folders to look in, each with the name that the lists know it by."""
        home, bases = Path(expanduser("~")), dict(self.patterns)
        yield self.root, self.root
        for up in (self.root, *filterfalse(home.is_relative_to, self.root.parents)):
            if is_top(up) or str(up) in bases:
                yield up, up
            for named in git_folders(up)[1:2]:  # A work tree's lies in that of the main checkout.
                if main := re.match(r"(.*)/\.git/worktrees/", str(named)):
                    self._alias(folder := Path(realpath(main[1])), up)
                    yield folder, up

    def _named_outside(self) -> Iterator[Path]:
        for pattern in (line for base, lines in self.patterns if base == "/" for line in lines):
            if not Path(realpath(_FROM_A_WILDCARD_ON.sub("", pattern))).is_relative_to(self.root):
                found = iglob(pattern.removesuffix("/**"), recursive=True, include_hidden=True)
                yield from (Path(realpath(path)) for path in found)

    def _resolve_patterns(self) -> None:
        for base, lines in self.patterns:
            for line in lines:
                start = Path(base, _FROM_A_WILDCARD_ON.sub("", line.strip().lstrip("!/")))
                self._alias(Path(realpath(start)), start)

    def _alias(self, target: Path, *names: Path) -> None:
        key = _as_folder(str(target))
        known = self._aliases.get(key, frozenset())
        if new := {_as_folder(str(name)) for name in names} - known - {key}:
            self._aliases[key] = known | new
            self.is_listed.cache_clear()

    def _is_listed(self, path: str) -> bool:
        whole = _as_folder(self._whole(path))
        names = [whole]
        for start in accumulate(f"{part}/" for part in whole.split("/")[:-1]):
            names += (alias + whole[len(start) :] for alias in self._aliases.get(start, ()))
        return any(self._matches(name if path.endswith("/") else name[:-1]) for name in names)

    def _matches(self, whole: str) -> bool:
        if whole.endswith(".orig") and self._matches(whole.removesuffix(".orig")):
            return True
        if whole in map(_folded, self.kept_back):
            return True
        return bool(BUILT_IN.search(whole.removeprefix(_as_folder(str(self.root))))) or any(
            whole.startswith(base) and matches(whole[len(base) :]) for base, matches in self._lists
        )

    def _whole(self, path: str) -> str:
        return normpath(path if path.startswith("/") else f"{self.root}/{path}")


def _folded(text: str) -> str:
    """macOS takes an accent in one character or in two for the same name, and passes both on."""
    return normalize("NFC", text.lower())


def _as_folder(path: str) -> str:
    return f"{_folded(path).rstrip('/')}/"


def _matcher(lines: Sequence[str]) -> Callable[[str], bool]:
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(
        _folded(line.strip()).removeprefix("./") for line in lines
    ).match_file
