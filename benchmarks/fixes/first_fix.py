"""`make fix`: watch a real model, which sayso runs itself, fix a bug in a throwaway project."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from .installed import SAYSO, configure
from .task import fresh_copy

PROJECT = Path(__file__).with_name("projects") / "median"
PROMPT = "The tests fail. Fix the bug in median.py."
CHECK = "python3 -m unittest"


def main(model):
    signal.signal(signal.SIGINT, lambda *_: None)  # sayso gets the Ctrl-C too, and winds up.
    with fresh_copy(PROJECT) as folder, TemporaryDirectory() as home:
        configure(Path(home), kind="embedded", model=str(model.resolve()), thinking=False)
        print(f'$ sayso run --local-only "{PROMPT}" --check "{CHECK}"', flush=True)
        path = os.pathsep.join([str(SAYSO.parent), os.defpath])
        env = {"PATH": path, "HOME": home, "SAYSO_HOME": home, "LANG": "C.UTF-8"}
        env["TERM"] = os.environ.get("TERM", "dumb")
        argv = [SAYSO, "run", "--local-only", PROMPT, "--check", CHECK]
        done = subprocess.run(argv, cwd=folder, env=env)
        subprocess.run(["diff", "-u", PROJECT / "median.py", "median.py"], cwd=folder)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
