"""What a contender is asked to do, and how a fix is verified."""

import shutil
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from .jail import passes


class Task(NamedTuple):
    name: str
    project: Path
    prompt: str
    judge: Callable[[Path, str], bool]
    """Given the folder and the reply that a contender left, whether the task is done."""
    check: str | None = None
    named_file: str | None = None
    """The faulty file, if the prompt gives it away."""


def repair(project, prompt, check, named_file=None):
    """The task of making a project's check pass."""
    return Task(
        project.name, project, prompt, partial(_is_fixed, project, check), check, named_file
    )


def _is_fixed(project, check, edited, _reply):
    """Only edits to the source count: tests, data and settings are the original ones."""
    with fresh_copy(project) as folder:
        for source in sources(project):
            (folder / source).unlink()
            if (edited / source).is_file():
                shutil.copyfile(edited / source, folder / source)
        return passes(check, folder)


def sources(folder):
    """The Python files that are no part of the tests, relative to the folder."""
    paths = sorted(path.relative_to(folder) for path in folder.rglob("*.py"))
    tests = ("test", "conftest")
    return [path for path in paths if not any(part.startswith(tests) for part in path.parts)]


@contextmanager
def fresh_copy(project):
    """A writable copy, away from the checkout, whose history and settings would apply to it."""
    with TemporaryDirectory() as parent:
        folder = Path(parent, "project")
        shutil.copytree(project, folder, ignore=shutil.ignore_patterns(".git", "__pycache__"))
        for path in (folder, *folder.rglob("*")):
            path.chmod(path.stat().st_mode | 0o200)
        yield folder
