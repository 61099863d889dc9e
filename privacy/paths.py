"""Which paths are private or protected: asked of one path, or found by a look at the whole tree.

The built-in, the user's and the repository's list are each matched alone, so that a `!` in one
cannot loosen another. Case never matters. A file is listed if any of its names is, and each link
gives it one more name, an alias.
"""

import re

# ruff: noqa: PTH111, PTH112, PTH118, PTH207  pathlib is slow, and raises at a closed folder.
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
from ..tree import HOISTED, REMADE
from .protected import LIMITS_FILE, is_protected_name, protected_places
from .repository import git_folders, is_top, top_of
from .scan import NOTHING_PRIVATE, Criteria, Survey, Surveyor, is_worth_entering
from .sidecars import SIDECAR_END, originals_of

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
_NO_FILES: Final = regex(r"/((dev|proc|sys)(/.*)?)?")
_SPECIAL: Final = regex(r"[\\*?\[\]]")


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

    @property
    def kept_back(self) -> tuple[str, ...]:
        return self._kept_back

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
        if any(map(BUILT_IN.search, names)) or any(map(SIDECAR_END.search, names)):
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
        if any(map(self._matches, originals_of(whole))):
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


class Privacy(PrivateLists):
    """The ways in which a workspace's paths are restricted.

    | A path is | When it                                       | And then                        |
    |-----------|-----------------------------------------------|---------------------------------|
    | guarded   | holds credentials, is sayso's own, or hidden  | even a local agent has to ask   |
    | private   | is listed as private, or is guarded           | it never leaves the machine     |
    | barred    | is in a subfolder that denies the agent       | that agent cannot touch it      |
    | protected | is run by git, an editor or an agent, unasked | a write to it is a question     |
    """

    def __init__(
        self, root: str, patterns: Patterns = (), guarded: Callable[[], Iterable[str]] = tuple
    ) -> None:
        super().__init__(Path(realpath(root)))
        self.repositories: list[Path] = []
        """The git repositories in and around the workspace, as of the last look."""
        self.skills: tuple[str, ...] = ()
        """The folders of the person's skills, each with a last slash. They hold no credentials."""
        self._surveyors: dict[Path, Surveyor] = {}
        self._private_surveyors: dict[Path, Surveyor] = {}
        self._limits_files: list[Path] = []
        self._protected: tuple[str, ...] = ()
        self._of_subfolders: list[tuple[str, Sequence[str]]] = []
        self._barred: tuple[str, ...] = ()
        self._looking = Lock()
        self.adopt(patterns, guarded)

    def adopt(self, patterns: Patterns, guarded: Callable[[], Iterable[str]]) -> None:
        """Take the config's private patterns, and a source of the guarded paths, all absolute."""
        self._adopted = [(base, lines) for base, lines in patterns if lines]
        # A workspace that lies inside a guarded folder is not guarded with it.
        holds_root = as_folder(str(self.root)).startswith
        self._guarded = cache(lambda: tuple(filterfalse(holds_root, map(as_folder, guarded()))))
        self._compile([*self._adopted, *self._of_subfolders])

    def bind(self, subfolders: Collection[Subfolder], agent: str | None = None) -> None:
        """Apply the subfolders' `.sayso.toml` limits for one agent, in place of earlier ones."""
        barred = [each.folder for each in subfolders if agent in each.deny_agents]
        closed = [*barred, *(each.folder for each in subfolders if each.local_only)]
        lists = [(each.folder, each.private) for each in subfolders if each.private]
        self._barred = tuple(map(as_folder, barred))
        if (wanted := [*lists, *map(_listing_only, closed)]) != self._of_subfolders:
            self._of_subfolders = wanted
            self._compile([*self._adopted, *wanted])

    def is_guarded(self, path: str) -> bool:
        """Whether a path holds credentials, is sayso's own, or is under `sandbox.hidden`."""
        whole, tops = as_folder(self._absolute(path)), self._guarded()
        if whole.startswith(self.skills):  # Only what is guarded within the skill counts.
            skill = next(filter(whole.startswith, self.skills))
            tops = tuple(top for top in tops if top.startswith(skill))
        return whole.startswith(tops)

    def is_private(self, path: str) -> bool:
        """Whether a path must never leave the machine: a private list names it or it is guarded."""
        return self.is_listed(path) or self.is_guarded(path)

    @property
    def bars_any(self) -> bool:
        return bool(self._barred)

    def is_barred(self, path: str) -> bool:
        """Whether a subfolder's `deny_agents` closes a path to the agent at work, local or not."""
        return any(name.startswith(self._barred) for name in self._names_of(self._absolute(path)))

    def is_protected(self, path: str) -> bool:
        """Whether git, an editor or an agent runs a path by itself, so a write is a question."""
        whole = as_folder(self._absolute(path))
        parts = whole.removeprefix(as_folder(str(self.root))).split("/")
        return whole.startswith(self._protected) or any(map(is_protected_name, parts))

    def leads_to_protected(self, path: str) -> bool:
        """Whether a link at this path would decide what a protected path holds."""
        start = as_folder(self._absolute(path))
        return any(each.startswith(start) for each in self._protected)

    def limits_files(self) -> list[Path]:
        """Each `.sayso.toml` in and around the workspace, even inside a private folder."""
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
        """Find the workspace's protected paths, and private ones in, around or linked from it."""
        with self._looking:
            return self._look()

    def _look(self) -> Survey:
        self._alias_patterns()
        aliases, tops = dict(self._aliases), dict(self._tops())
        private = [*self._named_outside(), *map(Path, self._kept_back)]
        surveys: dict[Path, Survey] = {}
        while top := next((each for each in tops if each not in surveys), None):
            found = surveys[top] = self._survey(top, frozenset(tops))
            private += (path for path in found.private if path not in tops)
            for link in found.links:
                target = Path(realpath(top / link))
                self._alias(target, top / link, tops[top] / link)
                if any(map(target.is_relative_to, tops)) or _NO_FILES.fullmatch(str(target)):
                    continue
                if self.is_listed(f"{target}/" if isdir(target) else str(target)):
                    private.append(target)
                elif isdir(target) and is_worth_entering(str(target), self._may_name_inside):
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
        self._protected = tuple(as_folder(p) for p in behind if self.root in Path(p).parents)
        others = (each for top, each in surveys.items() if top in self.root.parents)
        outside = [path for each in others for path in each.protected]
        if (top := top_of(self.root)) and top != self.root:
            outside += protected_places(top, self.repositories)
        return Survey(private, protected, around=outside)

    def _survey(self, top: Path, tops: frozenset[Path]) -> Survey:
        """Survey one tree. The other `tops` count as private, so that none is surveyed twice."""
        start = join(top, "")
        others = {at[len(start) :] for each in tops if (at := f"{each}/").startswith(start)}

        def is_private(path: str) -> bool:
            return path in others or self.is_listed(start + path)

        def may_hold_private(folder: str, paths: Collection[str]) -> bool:
            names = [path[len(folder) :] for path in paths]
            return not others.isdisjoint(paths) or self._may_list_any(start + folder, names)

        def is_named(path: str) -> bool:
            return path not in others and self._is_named(start + path)

        def may_name_inside(folder: str) -> bool:
            return folder not in others and self._may_name_inside(start + folder)

        surveyor = self._surveyors[top] = self._surveyors.get(top) or Surveyor(top)
        version, is_remade = (self.version, others), top != self.root and top.name in REMADE
        return surveyor.survey(
            Criteria(is_private, may_hold_private, version, is_named, may_name_inside, is_remade)
        )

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
            if not Path(realpath(FROM_A_WILDCARD_ON.sub("", pattern))).is_relative_to(self.root):
                found = iglob(pattern.removesuffix("/**"), recursive=True, include_hidden=True)
                yield from (Path(realpath(path)) for path in found)


def _listing_only(folder: str) -> tuple[str, Sequence[str]]:
    """A list of patterns that names one folder and nothing else."""
    above, _, name = folder.rpartition("/")
    escaped = _SPECIAL.sub(r"\\\g<0>", name)
    return above or "/", (f"/{escaped}/",)


def _limits_files(surveys: Iterable[Survey]) -> list[Path]:
    return [path for each in surveys for path in each.protected if path.name.lower() == LIMITS_FILE]
