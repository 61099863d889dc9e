"""Taking turns, timing, and printing."""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

CACHE = Path(__file__).parents[1] / ".cache"

# A child starts with its parent's peak memory, so a small parent has to stand between.
_MEASURE = """
import os, sys, time
began = time.perf_counter()
quiet = [(os.POSIX_SPAWN_DUP2, 2, 1)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print([time.perf_counter() - began, usage.ru_maxrss / 1024, status])
"""  # noqa: E501


class Cost(NamedTuple):
    seconds: float
    mib: float
    """The peak resident size of the largest process."""


def command(user, argv, **env):
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *map(str, argv)],
        cwd=user.project,
        env=user.env | {"PWD": str(user.project)} | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    *cost, status = json.loads(done.stdout)
    assert status == 0, f"{argv} failed:\n{done.stderr}"
    return Cost(*cost)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def interleaved(contenders, rounds):
    """Each contender's median result, after one round that only warms the caches."""
    results = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, measure in contenders.items():
            results[name].append(measure())
    return {name: _middle(found[1:]) for name, found in results.items()}


def _middle(results):
    if isinstance(results[0], tuple):
        return type(results[0])(*map(median, zip(*results, strict=True)))
    return median(results)


def report(label, text):
    print(f"{label:<48}{text}", flush=True)


def judge(label, value, *, at_least=None, at_most=None):
    met = value >= at_least if at_most is None else value <= at_most
    target = f"at least {at_least:g}" if at_most is None else f"at most {at_most:g}"
    report(label, f"{value:,.2f}  (target: {target}, {'met' if met else 'MISSED'})")
