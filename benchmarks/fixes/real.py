"""Real bugs: those that the installed `sayso trial` finds in a checkout's own history."""

import json
import subprocess
import sys
from tempfile import TemporaryDirectory

from .contest import Result
from .installed import SAYSO, configure, environ


def results(repo, server, logs, count, limit_s):
    """Tokens are as the replies reported them, so cached ones count as read."""
    logs.mkdir(parents=True)
    configure(logs, kind="openai", url=server.url, model=server.model)
    options = ["--count", str(count), "--limit", str(limit_s), "--html", logs / "trial.html"]
    with TemporaryDirectory() as home:
        done = subprocess.run(
            [SAYSO, "trial", "--json", *options],
            cwd=repo,
            env=environ(home, logs),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
    if done.returncode:
        sys.exit(f"The trial in {repo} did not finish.")
    (logs / "trial.json").write_text(done.stdout)
    for run in json.loads(done.stdout)["runs"]:
        name, tokens = f"{repo.name}-{run['commit'][:8]}", (run["input_tokens"], None)
        yield Result(
            "real", name, "sayso", run["verified"], run["seconds"], *tokens, run["output_tokens"]
        )
