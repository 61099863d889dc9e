"""Lending a copy what the project has installed or built. Links lead there; little is copied."""

import os
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Final

from ...privacy.repository import folders_down
from .history import ProjectHistory

_ENVIRONMENTS: Final = (".venv", "venv")
_BUILT: Final = (".py", ".so")


def environment_in(folder: Path) -> Path | None:
    found = (folder / name for name in _ENVIRONMENTS)
    return next((each for each in found if (each / "bin/python").exists()), None)


def lend_dependencies(history: ProjectHistory, copy: Path, files: Iterable[str]) -> list[Path]:
    """Link the project's installed packages into a copy. Returns a file of each folder lent."""
    around, lent = folders_down(history.top, history.root)[::-1], list[Path]()
    environment = next(filter(None, map(environment_in, around)), None)
    if environment and not os.path.lexists(link := copy / environment.name):
        link.mkdir()  # A folder is lent to a cloud agent, and a link to one would not be.
        for entry in environment.iterdir():
            (link / entry.name).symlink_to(entry)
        lent.append(environment / "bin/python")
    inner = (Path(path).parent for path in files if path.endswith("/package.json"))
    pairs = [*((each, copy) for each in around), *((history.root / p, copy / p) for p in inner)]
    for own, other in pairs:
        if (modules := own / "node_modules").is_dir() and is_inside(other / modules.name, copy):
            _link_packages(modules, other / modules.name, history.root, copy)
            lent += islice((path for path in modules.rglob("*") if path.is_file()), 1)
    return lent


def copy_built_files(history: ProjectHistory, copy: Path) -> Iterator[str]:
    """Copy what an install wrote into a Python package, such as `_version.py`, and name each."""
    for path in history.ignored_files():
        source, target = history.root / path, copy / path
        is_built = path.endswith(_BUILT) and target.with_name("__init__.py").is_file()
        if is_built and source.is_file() and is_inside(target, copy) and not target.exists():
            shutil.copy(source, target)
            yield path


def is_inside(path: Path, copy: Path) -> bool:
    """Whether writing to a path stays in the copy, wherever an old commit's links lead."""
    return Path(os.path.realpath(path)).is_relative_to(copy)


@contextmanager
def in_sight(lent: Iterable[Path]) -> Generator[None]:
    """Keep the lent folders visible, read-only, in the sandbox and in a cloud agent's view.

    Both show each installation that the PATH leads into. An entry that is a file offers no
    program, so the project cannot supply an agent's command or the sandbox itself.
    """
    before = os.environ.get("PATH", os.defpath)
    os.environ["PATH"] = os.pathsep.join([before, *map(str, lent)])
    try:
        yield
    finally:
        os.environ["PATH"] = before


def _link_packages(modules: Path, target: Path, project: Path, copy: Path) -> None:
    """One link a package, so that runners can write caches and a workspace's own are the copy's."""
    target.mkdir(exist_ok=True)
    for entry in modules.iterdir():
        link, real = target / entry.name, Path(os.path.realpath(entry))
        if entry.name.startswith("@") and entry.is_dir() and is_inside(link, copy):
            _link_packages(entry, link, project, copy)
        elif not os.path.lexists(link) and (entry.name == ".bin" or entry.name[0] != "."):
            is_own = real.is_relative_to(project) and "node_modules" not in real.parts
            link.symlink_to(copy / real.relative_to(project) if is_own else entry)
