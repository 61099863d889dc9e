"""What keeping a live engine's copy in step adds to each of its requests, with all else."""

import inspect
import json
import os
import subprocess
import sys
import time
from statistics import median
from unittest.mock import patch

import anyio

from sayso import events as ev
from sayso.engines.base import EngineTraits
from sayso.engines.command import CommandEngine
from support.http import FakeServer, Response
from support.session import live, of, turn
from support.user import User

from .harness import judge, report
from .scaling import make_files

CASES = ("nothing changed", "one save of the person's", "one edit of the engine's")


def _engine():
    """It times requests of 100 kB. The server makes the person's saves, between two of them."""
    import json
    import sys
    import time
    import urllib.request

    def post(path, body=b""):
        began = time.perf_counter()
        urllib.request.urlopen(f"{sys.argv[1]}/{path}", body).read()
        return 1000 * (time.perf_counter() - began)

    times, messages = [[], [], []], [f"message {n} " * 80 for n in range(100)]
    for case, number in ((case, number) for case in range(3) for number in range(30)):
        if case == 1:
            post("save")
        with open("d0/d0/f1.py" if case == 2 else "/dev/null", "w") as file:  # noqa: PTH123
            file.write(f"edit = {number}\n")
        messages.append(f"more {case} {number}")
        times[case].append(post("messages", json.dumps({"messages": messages}).encode()))
    with open("d0/d0/f0.py") as file:  # noqa: PTH123
        print(json.dumps([times, file.read()]))


class _Api(FakeServer):
    def __init__(self, project):
        super().__init__()
        self._saved = project / "d0/d0/f0.py"

    def respond(self, request):
        if request.path.endswith("/save"):
            self._saved.write_text(f"save = {len(self.requests)}\n")
        return Response(200, "ok")


async def _times(user, api, **agent):
    host, python = f"localhost:{api.port}", os.path.realpath(sys.executable)
    source = f"{inspect.getsource(_engine)}\n_engine()"
    command = ["env", "no_proxy=", "NO_PROXY=", python, "-Sc", source, f"http://{host}"]
    user.configure(primary="far", agents={"far": {"kind": "command", "command": command, **agent}})
    async with live(user) as session:
        seen = await turn(session)
    assert seen.end.outcome == "done", seen.end.message
    times, last_save = json.loads(of(seen.events, ev.Replied)[0].text)
    assert last_save == (user.project / "d0/d0/f0.py").read_text()
    return [*map(median, times)], len(of(seen.events, ev.MergedBack))


async def _compare(user, size):
    with _Api(user.project) as api:
        direct, _ = await _times(user, api, egress="local", network="open")
        with patch.object(CommandEngine, "traits", EngineTraits(is_live=True)):
            relayed, merges = await _times(
                user, api, egress="cloud", hosts=[f"localhost:{api.port}"]
            )
    assert merges == 30
    for case, alone, kept in zip(CASES, direct, relayed, strict=True):
        report(f"{size:,} files, {case}", f"{alone:.1f} ms direct, {kept:.1f} ms live")
        judge("  added ms", kept - alone, at_most=50)


def run(user):
    for size in (500, 50_000):
        make_files(other := User(user.home.resolve() / str(size)), size)
        (other.project / ".env").write_text("KEY=secret-0-value\n")
        (other.project / ".gitignore").write_text(".env\nbuild/\n")
        for words in ("init -q", "add ."):
            subprocess.run(["git", *words.split()], cwd=other.project, env=other.env, check=True)
        time.sleep(0.1)  # A file that is newer is copied again.
        with patch.dict(os.environ, other.env):
            anyio.run(_compare, other, size)
