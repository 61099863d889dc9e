"""Which paths are private. A file is, if any of its names is, and each link gives it one more."""

# ruff: noqa: PTH111, PTH112, PTH118, PTH207  pathlib is slow, and raises at a closed folder.

import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from glob import iglob
from itertools import accumulate, filterfalse
from os.path import expanduser, isdir, islink, join, normpath, realpath
from pathlib import Path
from threading import Lock
from typing import Final, NamedTuple, TypeAlias
from unicodedata import normalize

from ..events import Subfolder
from ..patterns import regex
from ..tree import HOISTED, REMADE, VERSION_CONTROL
from .protected import LIMITS_FILE, is_protected_name, protected_places
from .repository import git_folders, is_top, top_of
from .scan import NOTHING_PRIVATE, Criteria, Survey, Surveyor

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
_SPECIAL: Final = regex(r"[\\*?\[\]]")
_ESCAPE_OR_BRACKET: Final = regex(r"[\\\[]")
_PNPM_STORE: Final = regex(r"(?<=/node_modules/)\.pnpm/[^/]+/node_modules/")
"""A package's files lie in here, and under its usual name there is only a link to them."""


class _List(NamedTuple):
    base: str
    matches: Callable[[str], bool]
    searches: Sequence[Callable[[str], object]]
    """One for each line that makes something private. What none of them finds does not match."""
    ways: Sequence[Sequence[str]]
    """For each such line, the folders that lead from the base to what it names."""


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
        self._surveyors: dict[Path, Surveyor] = {}
        self._private_surveyors: dict[Path, Surveyor] = {}
        self._limits_files: list[Path] = []
        self._protected: tuple[str, ...] = ()
        self._of_subfolders: list[tuple[str, Sequence[str]]] = []
        self._barred: tuple[str, ...] = ()
        self._looking = Lock()
        self.adopt(patterns, guarded)

    def adopt(self, patterns: Patterns, guarded: Callable[[], Iterable[str]]) -> None:
        self._adopted = [(base, lines) for base, lines in patterns if lines]
        # A workspace that lies inside a guarded folder is not guarded with it.
        holds_root = _as_folder(str(self.root)).startswith
        self._guarded = cache(lambda: tuple(filterfalse(holds_root, map(_as_folder, guarded()))))
        self._compile()

    def bind(self, subfolders: Collection[Subfolder], agent: str | None = None) -> None:
        """Add the limits of these subfolders, as they apply to an agent, in place of any others."""
        barred = [each.folder for each in subfolders if agent in each.deny_agents]
        closed = [*barred, *(each.folder for each in subfolders if each.local_only)]
        lists = [(each.folder, each.private) for each in subfolders if each.private]
        self._barred = tuple(map(_as_folder, barred))
        if (wanted := [*lists, *map(_listing_only, closed)]) != self._of_subfolders:
            self._of_subfolders = wanted
            self._compile()

    def _compile(self) -> None:
        patterns = [*self._adopted, *self._of_subfolders]
        self._lists = [_compiled(base, lines) for base, lines in patterns]
        self.patterns = patterns
        self.is_listed, self.version = cache(self._is_listed), object()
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
            self.kept_back = paths
            self.is_listed, self.version = cache(self._is_listed), object()

    def is_guarded(self, path: str) -> bool:
        return _as_folder(self._whole(path)).startswith(self._guarded())

    def is_private(self, path: str) -> bool:
        """`path` is absolute, or relative to the workspace. A folder's ends in a slash."""
        return self.is_listed(path) or self.is_guarded(path)

    @property
    def bars_any(self) -> bool:
        return bool(self._barred)

    def is_barred(self, path: str) -> bool:
        """Whether a path is in a subfolder that denies the agent at work, even a local one."""
        names = self._names_of(_as_folder(self._whole(path)))
        return any(name.startswith(self._barred) for name in names)

    def is_protected(self, path: str) -> bool:
        """Whether a path in the workspace is protected: by a name, or as of the last look."""
        whole = _as_folder(self._whole(path))
        parts = whole.removeprefix(_as_folder(str(self.root))).split("/")
        return whole.startswith(self._protected) or any(map(is_protected_name, parts))

    def leads_to_protected(self, path: str) -> bool:
        """Whether a link at this path would decide what a protected path holds."""
        start = _as_folder(self._whole(path))
        return any(each.startswith(start) for each in self._protected)

    def limits_files(self) -> list[Path]:
        """Each `.sayso.toml` that a look finds, and those in the private folders that it finds."""
        with self._looking:
            folders = (path for path in self._look().private if self.root in path.parents)
            known = self._private_surveyors
            self._private_surveyors = {
                folder: known.get(folder) or Surveyor(folder)
                for folder in filter(isdir, folders)
                if REMADE.isdisjoint(folder.relative_to(self.root).parts)
            }
            surveys = (each.survey(NOTHING_PRIVATE) for each in self._private_surveyors.values())
            return sorted({*self._limits_files, *_limits_files(surveys)})

    def look(self) -> Survey:
        """Find the private files in, around and linked from the workspace, and learn the links.

        The result's `protected` are those of the workspace alone.
        """
        with self._looking:
            return self._look()

    def _look(self) -> Survey:
        self._resolve_patterns()
        aliases, tops = dict(self._aliases), dict(self._tops())
        private = [*self._named_outside(), *map(Path, self.kept_back)]
        surveys: dict[Path, Survey] = {}
        while top := next((each for each in tops if each not in surveys), None):
            found = surveys[top] = self._survey(top, frozenset(tops))
            private += (path for path in found.private if path not in tops)
            for link in found.links:
                target = Path(realpath(top / link))
                self._alias(target, top / link, tops[top] / link)
                if any(map(target.is_relative_to, tops)) or _NO_FILES.fullmatch(str(target)):
                    continue
                if self.is_listed(f"{target}{'/' * isdir(target)}"):
                    private.append(target)
                elif isdir(target) and self._is_worth_entering(target):
                    tops[target] = tops[top] / link
        self._surveyors = {top: self._surveyors[top] for top in surveys}
        protected = surveys[self.root].protected
        inner = (path.parent for path in protected if path.name == ".git")
        around = (up for top in tops for up in (top, *top.parents))
        self.repositories = list(filter(is_top, {*inner, *around}))
        if aliases != self._aliases:
            return self._look()
        self._limits_files = _limits_files(surveys.values())
        protected += protected_places(self.root, self.repositories)
        behind = {*map(str, protected), *map(realpath, filter(islink, protected))}
        self._protected = tuple(
            _as_folder(path) for path in behind if self.root in Path(path).parents
        )
        return Survey(private, protected)

    def _is_worth_entering(self, folder: Path) -> bool:
        if folder.name in REMADE:
            return self._may_name_inside(str(folder))
        return folder.name not in VERSION_CONTROL

    def _survey(self, top: Path, tops: frozenset[Path]) -> Survey:
        """The other `tops` count as private, so that no folder is surveyed twice."""
        start = join(top, "")
        others = {at[len(start) :] for each in tops if (at := f"{each}/").startswith(start)}

        def is_private(path: str) -> bool:
            return path in others or self.is_listed(start + path)

        def may_hold_private(folder: str, paths: Collection[str]) -> bool:
            names = [_folded(path[len(folder) :]) for path in paths]
            return not others.isdisjoint(paths) or self._may_list_any(start + folder, names)

        def is_named(path: str) -> bool:
            return path not in others and self._is_named(start + path)

        def may_name_inside(folder: str) -> bool:
            return folder not in others and self._may_name_inside(start + folder)

        if top not in self._surveyors:
            self._surveyors[top] = Surveyor(top)
        criteria = Criteria(
            is_private,
            may_hold_private,
            version=(self.version, others),
            is_named=is_named,
            may_name_inside=may_name_inside,
            is_remade=top != self.root and top.name in REMADE,
        )
        return self._surveyors[top].survey(criteria)

    def _tops(self) -> Iterator[tuple[Path, Path]]:
        """The folders to look in, each with the name that the lists know it by."""
        home, bases = Path(expanduser("~")), dict(self.patterns)
        yield self.root, self.root
        for up in (self.root, *filterfalse(home.is_relative_to, self.root.parents)):
            if is_top(up) or str(up) in bases:
                yield up, up
            if up != self.root and top_of(up):  # The workspace's packages may be installed there.
                for name in (name for name in HOISTED if isdir(up / name)):
                    self._alias(Path(realpath(up / name)), self.root / name)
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
            self.version = object()

    def _is_listed(self, path: str) -> bool:
        names = self._names_of(_as_folder(self._whole(path)))
        return any(self._matches(name if path.endswith("/") else name[:-1]) for name in names)

    def _is_named(self, path: str) -> bool:
        """Without the built-in list, which would hide the certificates that libraries come with."""
        names = self._names_of(_as_folder(path))
        return any(self._in_a_list(name if path.endswith("/") else name[:-1]) for name in names)

    def _may_name_inside(self, folder: str) -> bool:
        whole = _as_folder(folder)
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

    def _names_of(self, whole: str) -> list[str]:
        """A folded path that ends in a slash, and the same under each alias of a part of it."""
        names = [whole, _PNPM_STORE.sub("", whole)] if "/.pnpm/" in whole else [whole]
        if self._aliases:
            for start in accumulate(f"{part}/" for part in whole.split("/")[:-1]):
                names += (alias + whole[len(start) :] for alias in self._aliases.get(start, ()))
        return names

    def _may_list_any(self, folder: str, names: list[str]) -> bool:
        """False only if none of a folder's folded names is listed. Far quicker than asking each."""
        whole = _as_folder(folder)
        if any(map(BUILT_IN.search, names)) or any(name.endswith(".orig") for name in names):
            return True
        if self._aliases and any(f"{whole}{name.rstrip('/')}/" in self._aliases for name in names):
            return True
        kept_back, root = set(map(_folded, self.kept_back)), _as_folder(str(self.root))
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
        if whole in map(_folded, self.kept_back):
            return True
        is_built_in = BUILT_IN.search(whole.removeprefix(_as_folder(str(self.root))))
        return bool(is_built_in) or self._in_a_list(whole)

    def _in_a_list(self, whole: str) -> bool:
        return any(
            whole.startswith(each.base) and each.matches(whole[len(each.base) :])
            for each in self._lists
        )

    def _whole(self, path: str) -> str:
        return normpath(path if path.startswith("/") else f"{self.root}/{path}")


def _folded(text: str) -> str:
    """macOS takes an accent in one character or in two for the same name, and passes both on."""
    return normalize("NFC", text.lower())


def _as_folder(path: str) -> str:
    return f"{_folded(path).rstrip('/')}/"


def _compiled(base: str, lines: Sequence[str]) -> _List:
    from pathspec import GitIgnoreSpec

    lines = [_folded(line.strip()).removeprefix("./") for line in lines]
    spec = GitIgnoreSpec.from_lines(lines)
    searches = [each.match_file for each in spec.patterns if each.include]
    ways = [_way_to(line) for line in lines if line and not line.startswith(("!", "#"))]
    return _List(_as_folder(base), spec.match_file, searches, ways)


def _way_to(line: str) -> list[str]:
    """A line with no slash but at its end matches at any depth."""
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


def _listing_only(folder: str) -> tuple[str, Sequence[str]]:
    """A list that names one folder."""
    above, _, name = folder.rpartition("/")
    escaped = _SPECIAL.sub(r"\\\g<0>", name)
    return above or "/", (f"/{escaped}/",)


def _limits_files(surveys: Iterable[Survey]) -> list[Path]:
    return [path for each in surveys for path in each.protected if path.name.lower() == LIMITS_FILE]
