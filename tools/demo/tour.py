"""The demo: the real commands, on a scratch project and a scratch home that it then removes."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from ...surfaces.terminal.screen import styled

_PROJECT: Final = {
    "shop.py": '''\
def shipping(total):
    """Orders of 50 or more ship free."""
    return 0 if total > 50 else 5
''',
    "test_shop.py": """\
from shop import shipping

assert shipping(49) == 5
assert shipping(50) == 0, "an order of exactly 50 should ship free"
assert shipping(49.5) == 5
assert shipping(51) == 0
""",
}
_CONFIG: Final = """\
primary = "narrow"
privacy.deny_agents = ["claude"]

[agents.narrow]
kind = "command"
command = {narrow}
egress = "local"

[agents.wide-cloud-stand-in]
kind = "command"
command = {wide}
egress = "cloud"

[[rules]]
task = "code-implement"
agent = "narrow"
fallback = "wide-cloud-stand-in"
check = {check}
"""
_INTRODUCTION: Final = """\
A scratch project has a one-line bug and a failing test. Two agents can try to fix it. Both are one
small repair program, which changes a token at a time until the test passes:

  narrow               tries a few changes. It plays your local model.
  wide-cloud-stand-in  tries many. It is a stand-in for a cloud engine: it really runs on this
                       machine, but is declared as cloud, so sayso treats it as one.

Your own config and sessions are not touched."""
_FIX: Final = ("run", "Fix the free shipping bug", "--task", "code-implement")


def run_demo() -> None:
    with TemporaryDirectory(prefix="sayso-demo-") as scratch:
        home, project = Path(scratch, "home"), Path(scratch, "project")
        _set_up(home, project)

        def step(title: str, *args: str, attended: bool = False) -> None:
            print(styled(f"\n== {title}", "bold", sys.stdout))
            print(f"$ sayso {shlex.join(args)}", flush=True)
            subprocess.run(
                [sys.executable, "-P", "-m", "sayso", *args],
                cwd=project,
                env=os.environ | {"SAYSO_HOME": str(home)},
                stdin=None if attended else subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
            )

        print(_INTRODUCTION)
        step("With nobody to ask, sayso refuses at the cloud step", *_FIX)
        if sys.stdin.isatty():
            step(
                "On a terminal it asks, and the default is No",
                *_FIX,
                "--session",
                "last",
                attended=True,
            )
        else:
            print("\nRun `sayso demo` on a terminal to be asked, and to see the bug fixed.")
        step("Every decision is in the log", "replay", "show", "last")
        step("What left the machine, and who allowed it", "replay", "ledger")
        step("The log is as it was written", "replay", "verify")


def _set_up(home: Path, project: Path) -> None:
    home.mkdir()
    project.mkdir()
    for name, text in _PROJECT.items():
        (project / name).write_text(text)
    check = shlex.join([sys.executable, "test_shop.py"])
    repair = [sys.executable, str(Path(__file__).with_name("repair.py")), "--test", check]
    values = {search: [*repair, "--search", search] for search in ("narrow", "wide")}
    quoted = {
        key: json.dumps(v, ensure_ascii=False) for key, v in (values | {"check": check}).items()
    }
    (home / "config.toml").write_text(_CONFIG.format(**quoted), encoding="utf-8")
