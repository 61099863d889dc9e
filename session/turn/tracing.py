"""Running a failing check once more, with a probe in it that says which lines each test runs.

The probe comes by variables of the environment, so nothing is installed, and it works behind
`make`, `uv run` or `npm test`. This run decides nothing: if it goes wrong, there are no
suspects, and that is all.
"""

import os
import re
import secrets
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec

from ...core.check.suspects import TracedTest
from ...core.check.verdict import TEST_FILE
from ...workspace.copy.tree import Tree
from ...workspace.paths import remove_tree

_PROBES: Final = Path(__file__).parents[2] / "agent" / "repair" / "probes"
_PYTHONS: Final = ("python", "python3", "pytest", "uv", "poetry")
_SHIM: Final = """#!/bin/sh
export PATH="${PATH%%"$SAYSO_PROBE"/bin:*}${PATH#*"$SAYSO_PROBE"/bin:}"
export PYTHONPATH="$SAYSO_PROBE${PYTHONPATH:+:$PYTHONPATH}"
exec "${0##*/}" "$@"
"""
"""Puts the probe back on the path, where a Makefile or a script has set `PYTHONPATH` anew."""
_EXPORTS: Final = """export SAYSO_PROBE={}
export PATH="$SAYSO_PROBE/bin:$PATH" PYTHONPATH="$SAYSO_PROBE${{PYTHONPATH:+:$PYTHONPATH}}"
export NODE_OPTIONS="$NODE_OPTIONS --require \\"$SAYSO_PROBE/probe.cjs\\""
"""
_MAX_BYTES: Final = 50_000_000


class Probe:
    """A folder with the probes in it, to which they write. Commands can reach it, and could put a
    link there, so none is followed."""

    def __init__(self, parent: Path, parent_as_seen: Path) -> None:
        """The check sees the folder `parent` at `parent_as_seen`."""
        self._parent, self._tree = parent, Tree(parent)
        self._name = f"probe-{secrets.token_hex(6)}/"
        self._seen_at = parent_as_seen / self._name

    def prepare(self, root: Path, failure: str, budget_s: float, path: str | None) -> None:
        tree, name = self._tree, self._name
        self._parent.mkdir(0o700, parents=True, exist_ok=True)
        tree.make_folder(name)
        for probe in _PROBES.glob("*.*"):
            tree.write(name + probe.name, probe.read_bytes())
        job = {"root": str(root), "failure": failure, "budget_s": budget_s}
        tree.write(f"{name}job.json", msgspec.json.encode(job | {"test_files": TEST_FILE.pattern}))
        tree.make_folder(f"{name}bin/")
        for program in (each for each in _PYTHONS if shutil.which(each, path=path)):
            with tree.create(f"{name}bin/{program}") as file:
                file.write(_SHIM.encode())
                os.fchmod(file.fileno(), 0o700)

    def wrap(self, command: str) -> str:
        kept = re.sub(r"(?<![\w$])PYTHONPATH=", "PYTHONPATH=$SAYSO_PROBE:", command)
        return _EXPORTS.format(shlex.quote(str(self._seen_at))) + kept

    def tests(self) -> Iterator[TracedTest]:
        decode, room = msgspec.json.Decoder(TracedTest).decode, _MAX_BYTES
        for name in filter(lambda name: name.endswith(".jsonl"), self._tree.entries(self._name)):
            with self._tree.open(name) as file:
                room -= len(data := file.read(room))
            for line in data.splitlines():
                with suppress(ValueError, RecursionError):  # A kill can cut the last line.
                    yield decode(line)

    def close(self) -> None:
        with suppress(OSError):
            remove_tree(self._parent / self._name)
