"""Matching a path against the private lists: the built-in one, the user's and the repository's.

Each list is matched alone, so that a `!` in one cannot loosen another. Case never matters. A file
is listed if any of its names is, and each link gives it one more name, an alias.
"""

import re
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from itertools import accumulate
from os.path import normpath, realpath
from pathlib import Path
from typing import Final, NamedTuple, TypeAlias
from unicodedata import normalize

from ..patterns import regex

Patterns: TypeAlias = Iterable[tuple[str, Sequence[str]]]
"""Lists of patterns in .gitignore's syntax, each with the folder that it is relative to."""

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
FROM_A_WILDCARD_ON: Final = regex(r"[^/]*[*?\[\0].*")
_ESCAPE_OR_BRACKET: Final = regex(r"[\\\[]")
_PNPM_STORE: Final = regex(r"(?<=/node_modules/)\.pnpm/[^/]+/node_modules/")
"""Where pnpm keeps a package's files. Under its usual name there is only a link to them."""


class _List(NamedTuple):
    base: str
    matches: Callable[[str], bool]
    searches: Sequence[Callable[[str], object]]
    """A search for each line that makes something private. A path that none finds is not listed."""
    ways: Sequence[Sequence[str]]
    """For each line that makes something private, the folders from the base to what it names."""


class PrivateLists:
    """Matches paths: absolute, or relative to the workspace. A folder's ends in a slash."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._aliases: dict[str, frozenset[str]] = {}
        self._kept_back: tuple[str, ...] = ()
        self._compile([])

    @contextmanager
    def keeping_back(self, files: Iterable[str]) -> Generator[None]:
        """Count these files as private during the block, in place of an outer block's."""
        before = self._kept_back
        self._keep_back(tuple(map(self._absolute, files)))
        try:
            yield
        finally:
            self._keep_back(before)

    def _keep_back(self, paths: tuple[str, ...]) -> None:
        if paths != self._kept_back:
            self._kept_back = paths
            self.is_listed, self.version = cache(self._is_listed), object()

    def _compile(self, patterns: list[tuple[str, Sequence[str]]]) -> None:
        self._lists = [_compiled(base, lines) for base, lines in patterns]
        self.patterns = patterns
        self.is_listed, self.version = cache(self._is_listed), object()
        self._alias_patterns()

    def _alias_patterns(self) -> None:
        """A pattern may name its files by way of a link, so learn where each really leads."""
        for base, lines in self.patterns:
            for line in lines:
                start = Path(base, FROM_A_WILDCARD_ON.sub("", line.strip().lstrip("!/")))
                self._alias(Path(realpath(start)), start)

    def _alias(self, target: Path, *names: Path) -> None:
        key = as_folder(str(target))
        known = self._aliases.get(key, frozenset())
        if new := {as_folder(str(name)) for name in names} - known - {key}:
            self._aliases[key] = known | new
            self.is_listed.cache_clear()
            self.version = object()

    def _is_listed(self, path: str) -> bool:
        names = self._names_of(self._absolute(path))
        return any(self._matches(name if path.endswith("/") else name[:-1]) for name in names)

    def _is_named(self, path: str) -> bool:
        """Whether a list names a path, but for the built-in one: libraries bring certificates."""
        names = self._names_of(path)
        return any(self._in_a_list(name if path.endswith("/") else name[:-1]) for name in names)

    def _may_name_inside(self, folder: str) -> bool:
        whole = as_folder(folder)
        names = self._names_of(whole)
        # Which package a folder of pnpm's store holds shows only further down.
        names += re.findall(r"(.*/node_modules/)\.pnpm/(?:[^/]+/)?$", whole)
        return any(
            _leads_along(name[len(each.base) :].split("/")[:-1], way)
            for each in self._lists
            for name in names
            if name.startswith(each.base)
            for way in each.ways
        )

    def _names_of(self, path: str) -> list[str]:
        """An absolute path under each of its aliases, in the form of `as_folder`."""
        whole = as_folder(path)
        names = [whole, _PNPM_STORE.sub("", whole)] if "/.pnpm/" in whole else [whole]
        if self._aliases:
            for start in accumulate(f"{part}/" for part in whole.split("/")[:-1]):
                names += (alias + whole[len(start) :] for alias in self._aliases.get(start, ()))
        return names

    def _may_list_any(self, folder: str, names: list[str]) -> bool:
        """Whether any name in a folder may be listed. This is far quicker than asking for each."""
        whole, names = as_folder(folder), [*map(_folded, names)]
        if any(map(BUILT_IN.search, names)) or any(name.endswith(".orig") for name in names):
            return True
        if self._aliases and any(f"{whole}{name.rstrip('/')}/" in self._aliases for name in names):
            return True
        kept_back, root = set(map(_folded, self._kept_back)), as_folder(str(self.root))
        for start in self._names_of(whole):
            paths = [start + name for name in names]
            if BUILT_IN.search(start.removeprefix(root)) or not kept_back.isdisjoint(paths):
                return True
            for base, _, searches, _ in self._lists:
                inside = [path[len(base) :] for path in paths if path.startswith(base)]
                if any(any(map(search, inside)) for search in searches):
                    return True
        return False

    def _matches(self, whole: str) -> bool:
        if whole.endswith(".orig") and self._matches(whole.removesuffix(".orig")):
            return True
        if whole in map(_folded, self._kept_back):
            return True
        is_built_in = BUILT_IN.search(whole.removeprefix(as_folder(str(self.root))))
        return bool(is_built_in) or self._in_a_list(whole)

    def _in_a_list(self, whole: str) -> bool:
        return any(
            whole.startswith(each.base) and each.matches(whole[len(each.base) :])
            for each in self._lists
        )

    def _absolute(self, path: str) -> str:
        return normpath(path if path.startswith("/") else f"{self.root}/{path}")


def as_folder(path: str) -> str:
    """A path in the form in which paths are compared: folded, and with a last slash."""
    return f"{_folded(path).rstrip('/')}/"


def _folded(text: str) -> str:
    """Lower case with accents composed, as macOS takes both forms of one for the same name."""
    return normalize("NFC", text.lower())


def _compiled(base: str, lines: Sequence[str]) -> _List:
    from pathspec import GitIgnoreSpec

    lines = [_folded(line.strip()).removeprefix("./") for line in lines]
    spec = GitIgnoreSpec.from_lines(lines)
    searches = [each.match_file for each in spec.patterns if each.include]
    ways = [_way_to(line) for line in lines if line and not line.startswith(("!", "#"))]
    return _List(as_folder(base), spec.match_file, searches, ways)


def _way_to(line: str) -> list[str]:
    """The folders that lead to what a pattern names. One with no inner slash is at any depth."""
    if "/" not in line.rstrip("/"):
        return ["**"]
    *folders, last = line.strip("/").split("/")
    # fnmatch reads escapes and brackets in another way than git does.
    way = ["*" if _ESCAPE_OR_BRACKET.search(each) else each for each in folders]
    return [*way, last] if last == "**" else way


def _leads_along(folders: Sequence[str], way: Sequence[str]) -> bool:
    for folder, pattern in zip(folders, way, strict=False):
        if pattern == "**":
            return True
        if not fnmatchcase(folder, pattern):
            return False
    return len(folders) <= len(way)
