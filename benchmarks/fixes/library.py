"""Seeded one-line faults in real libraries. The prompt names no file.

Functions are drawn at random, and each gets one random mutation, which is kept if the library's own
tests then fail without hanging. Odd and even seeds draw on different halves of the functions, so
what is tuned on one can be judged on the other.
"""

import json
import random
import shutil
import tarfile
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ..harness import CACHE
from . import mutations
from .jail import shell
from .task import fresh_copy, repair, sources

PROMPT = "The tests fail. Fix the bug."
CHECK = "pytest -q -x --timeout 10 --tb=short"
FAULTS_EACH = 5

_HOME = CACHE / "libraries"
_FAILED = (1, 2, 4)
"""pytest's statuses for a failure in a test, in its imports, and in those of conftest.py."""


class Library(NamedTuple):
    name: str
    package: str
    settings: str
    """A pytest.ini that stands in for installing the library and its authors' plug-ins."""


LIBRARIES = (
    Library("toolz", "toolz", "[pytest]\npythonpath = .\ntestpaths = toolz\n"),
    Library("semver", "src/semver", "[pytest]\npythonpath = src tests\ntestpaths = tests\n"),
)


class Fault(NamedTuple):
    name: str
    check: str
    file: str
    line: int
    original: str
    faulty: str


def tasks(seed):
    return [repair(project(seed, f), PROMPT, f.check)._replace(fault=f) for f in faults(seed)]


def project(seed, fault):
    return _HOME / str(seed) / fault.name


def faults(seed):
    """The seed's faults, whose projects are written on the first call."""
    index = _HOME / f"{seed}.json"
    if not index.exists():
        shutil.rmtree(_HOME / str(seed), ignore_errors=True)
        found = [fault._asdict() for library in LIBRARIES for fault in _plant(library, seed)]
        index.write_text(json.dumps(found, indent=2))
    return [Fault(**fault) for fault in json.loads(index.read_text())]


def _plant(library, seed):
    with TemporaryDirectory() as parent:
        sound = _unpack(library, Path(parent))
        baseline = shell(CHECK, sound)
        assert baseline.returncode == 0, f"{library.name} fails as it is:\n{baseline.stdout}"
        caught = (each for each in _draw(library, sound, seed) if _is_caught(sound, *each))
        for number, (file, mutation) in enumerate(islice(caught, FAULTS_EACH), 1):
            fault = Fault(f"{library.name}-{number}", CHECK, file.as_posix(), *mutation)
            # With new dates throughout, or the faulty file would stand out as the latest.
            with fresh_copy(sound) as folder:
                _mutate(folder / file, mutation)
                shutil.copytree(folder, project(seed, fault), copy_function=shutil.copy)
            yield fault


def _unpack(library, parent):
    [sdist] = _HOME.glob(f"{library.name}-*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(parent, filter="data")
    [folder] = parent.iterdir()
    (folder / "pytest.ini").write_text(library.settings)
    return folder


def _draw(library, folder, seed):
    files = [library.package / source for source in sources(folder / library.package)]
    functions = [
        (file, found)
        for file in files
        for found in mutations.by_function((folder / file).read_text())
    ][seed % 2 :: 2]
    dice = random.Random(seed)
    dice.shuffle(functions)
    return [(file, dice.choice(found)) for file, found in functions]


def _is_caught(sound, file, mutation):
    with fresh_copy(sound) as folder:
        _mutate(folder / file, mutation)
        done = shell(CHECK, folder)
    return done.returncode in _FAILED and "Timeout" not in done.stdout


def _mutate(path, mutation):
    path.write_text(mutation.apply(path.read_text()))
