"""Repair a Python project by changing one token at a time until its tests pass.

This is a whole `command` engine, and needs only the standard library: it edits the current folder,
and exits with 0 if it is done or with 2 if it declines. The tests are all it knows of the task.
"""

import argparse
import io
import json
import math
import os
import re
import signal
import subprocess
import sys
import time
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import Final, NamedTuple

_FAMILIES: Final = (
    ("<", "<=", ">", ">=", "==", "!="),
    ("+", "-", "*", "/", "//", "%"),
    ("+=", "-=", "*=", "/="),
    ("and", "or"),
    ("True", "False"),
    ("min", "max"),
    ("any", "all"),
)
_NOT_SOURCE: Final = re.compile(
    r"(^|/)(\.|(tests?|site-packages|node_modules)/|test_|(tests?|conftest)\.py$)|_test\.py$"
)

_signals: Final[list[int]] = []
"""The signals received. To raise from a handler could lose a child, or leave Popen's lock held."""


class Mutant(NamedTuple):
    path: Path
    original: bytes
    source: bytes
    label: str


def alternatives(token: tokenize.TokenInfo, wide: bool) -> list[str]:
    if token.type == tokenize.NUMBER and token.string.isdecimal():
        return [str(int(token.string) + step) for step in (1, -1)]
    if wide and token.type in (tokenize.OP, tokenize.NAME):
        family = next((family for family in _FAMILIES if token.string in family), ())
        return [other for other in family if other != token.string]
    return []


def mutants(path: Path, wide: bool) -> Iterator[Mutant]:
    try:
        original = path.read_bytes()
        encoding, _ = tokenize.detect_encoding(io.BytesIO(original).readline)
        lines = io.StringIO(original.decode(encoding), newline="").readlines()
        tokens = list(tokenize.generate_tokens(iter(lines).__next__))
    except (OSError, SyntaxError, ValueError, tokenize.TokenError) as error:
        print(f"{path}: skipped ({error})", flush=True)
        return
    for token in tokens:
        (row, start), (_, end) = token.start, token.end
        for new in alternatives(token, wide):
            line = lines[row - 1]
            text = "".join([*lines[: row - 1], line[:start], new, line[end:], *lines[row:]])
            try:
                compile(text, path, "exec")
            except SyntaxError:
                continue
            label = f"{path}:{row}: {token.string} -> {new}"
            yield Mutant(path, original, text.encode(encoding), label)


def sources() -> list[Path]:
    paths = (path for path in Path().rglob("*.py") if not path.is_symlink())
    return sorted(path for path in paths if not _NOT_SOURCE.search(path.as_posix()))


def passes(test: str, timeout_s: float) -> bool:
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    deadline = time.monotonic() + timeout_s
    with subprocess.Popen(
        test, shell=True, env=env, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, process_group=0
    ) as process:
        while process.poll() is None and not _signals and time.monotonic() < deadline:
            time.sleep(0.002)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    if _signals:
        sys.exit(128 + _signals[0])
    return process.returncode == 0


def keep_if_it_passes(mutant: Mutant, test: str, timeout_s: float) -> bool:
    # Python would take bytecode from the same second for that of a mutant of the same size.
    for cached in (mutant.path.parent / "__pycache__").glob(f"{mutant.path.stem}.*.pyc"):
        cached.unlink()
    passed = False
    try:
        mutant.path.write_bytes(mutant.source)
        passed = passes(test, timeout_s)
    finally:
        if not passed:
            mutant.path.write_bytes(mutant.original)
    return passed


def repair(test: str, wide: bool, timeout_s: float | None) -> int:
    started = time.monotonic()
    if passes(test, math.inf):
        print("The tests pass already, so I changed nothing.")
        return 0
    # A mutant can loop for ever.
    timeout_s = timeout_s or 2 + 5 * (time.monotonic() - started)
    tried = 0
    for path in sources():
        for mutant in mutants(path, wide):
            tried += 1
            passed = keep_if_it_passes(mutant, test, timeout_s)
            print(f"{mutant.label}  {'passes' if passed else 'fails'}", flush=True)
            if passed:
                return 0
    kinds = "a number, operator or comparison" if wide else "a number by one"
    reason = f"No change of {kinds} makes the tests pass ({tried} tried)."
    print(json.dumps({"cause": "gave_up", "reason": reason}))
    return 2


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search", choices=["narrow", "wide"], required=True)
    parser.add_argument("--test", required=True, help="a shell command that exits 0 once repaired")
    parser.add_argument("--timeout", type=float, help="seconds for each run of the tests")
    try:
        args = parser.parse_args()
    except SystemExit as stop:
        # argparse exits with 2, which would pass for a decline.
        return 1 if stop.code else 0
    for ending in (signal.SIGTERM, signal.SIGINT):
        signal.signal(ending, lambda number, _: _signals.append(number))
    return repair(args.test, args.search == "wide", args.timeout)


if __name__ == "__main__":
    sys.exit(main())
