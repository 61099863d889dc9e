"""What watching costs: a shell step in a large tree, and real programs that write a lot."""

import os
import shutil
import tarfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

import anyio

from sayso.privacy import Privacy
from sayso.sandbox.planner import SandboxRules
from sayso.sandbox.shell import Shell
from support.model import call
from support.user import User

from .harness import CACHE, interleaved, judge, report
from .peers import Sayso
from .scaling import make_files

STEPS = 30
CRATES = Path("/usr/share/cargo/registry")


def _steps_s(user, lines):
    """From each request to the next, which takes in the sandbox, the saving and the log."""
    with Sayso(user) as sayso:
        sayso.run([call("shell", command=line, timeout=600) for line in lines])
        assert b"[Exit code" not in sayso.api.requests[-1].body, "a command failed"
        return [b[0] - a[0] for a, b in pairwise(sayso.arrivals)]


def _step_ms(user):
    lines = [f"echo {time.time_ns()} {step} >> d0/d0/f{step % 10}.py" for step in range(STEPS)]
    return 1000 * median(_steps_s(user, lines))


def _unwatched_s(user, line):
    """In the same sandbox, with nothing watched, saved or logged."""

    async def run():
        shell = Shell(
            user.project, user.env, SandboxRules(Privacy(str(user.project)), may_watch=False)
        )
        await shell.run("true", 60)
        began = time.perf_counter()
        ran = await shell.run(line, 600)
        assert ran.exit_code == 0, ran.output
        return time.perf_counter() - began

    return anyio.run(run)


def _compare(label, user, line, rounds=7):
    user.env["PATH"] = f"{CACHE}/pytest/bin:{CACHE}/rust/bin:{user.bin}:{os.defpath}"
    runs = {
        "watched": lambda: _steps_s(user, ["true", line])[1],
        "unwatched": partial(_unwatched_s, user, line),
    }
    watched, unwatched = interleaved(runs, rounds).values()
    report(label, f"{watched:.2f} s watched, {unwatched:.2f} s unwatched")
    judge("  ratio", watched / unwatched, at_most=1.15)


def _library(user, name):
    [sdist] = (CACHE / "libraries").glob(f"{name}-*.tar.gz")
    with tarfile.open(sdist) as archive:
        archive.extractall(user.home, filter="data")
    shutil.copytree(next(user.home.glob(f"{name}-*")), user.project, dirs_exist_ok=True)
    return user


def _crate(user):
    assert any(CRATES.glob("aho-corasick-*")), "Install Debian's librust-regex+default-dev."
    files = {
        "Cargo.toml": '[package]\nname = "a"\nedition = "2021"\n[dependencies]\nregex = "1"\n',
        "src/main.rs": 'fn main() { regex::Regex::new("a").unwrap(); }\n',
        ".cargo/config.toml": f'[source]\ncrates-io.replace-with = "a"\na.directory = "{CRATES}"',
    }
    for name, text in files.items():
        (user.project / name).parent.mkdir(exist_ok=True)
        (user.project / name).write_text(text)
    return user


def run(user):
    users = {size: User(user.home / str(size)) for size in (50, 50_000)}
    for size, each in users.items():
        make_files(each, size)
    small, large = interleaved({u: partial(_step_ms, u) for u in users.values()}, 3).values()
    report("a shell step that writes", f"{large:.1f} ms in 50,000 files, {small:.1f} ms in 50")
    judge("  ratio", large / small, at_most=1.5)

    toolz, semver, crate = (User(user.home / name) for name in ("toolz", "semver", "crate"))
    _compare("toolz's tests", _library(toolz, "toolz"), "python -m pytest -q toolz")
    _compare(
        "semver's tests", _library(semver, "semver"), "PYTHONPATH=src pytest -q -c /dev/null tests"
    )
    _compare("cargo build of regex", _crate(crate), "rm -rf target; cargo build --offline", 3)
