"""What the relay adds to a request and to the log, and what the copy of a workspace costs."""

import inspect
import json
import sqlite3
import sysconfig
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import anyio

from sayso import events as ev
from sayso.config import find_home
from sayso.store.reader import find_log
from support.http import FakeServer, Response
from support.rigs.codex import write_config
from support.session import live, of, turn
from support.user import User

from .harness import judge, report
from .scaling import make_files

REQUESTS = 50


def _codex():
    """It stands in for Codex, and posts a conversation that grows by 1 kB to about 200 kB."""
    import json
    import os
    import re
    import sys
    import time
    import urllib.request

    relay = re.search(r'sayso.base_url="(.*?)"', " ".join(sys.argv))
    url = relay[1] if relay else os.environ["DIRECT"]
    with open("pieces.json") as file:  # noqa: PTH123
        pieces, times = json.load(file), []
    for count in range(len(pieces) - 49, len(pieces) + 1):
        body = json.dumps({"model": "m", "messages": pieces[:count]}).encode()
        began = time.perf_counter()
        urllib.request.urlopen(f"{url}/responses", body).read()
        times.append(1000 * (time.perf_counter() - began))
    item = {"id": "1", "type": "agent_message", "text": json.dumps(times)}
    print(json.dumps({"type": "item.completed", "item": item}))
    print(json.dumps({"type": "turn.completed"}))


class _Api(FakeServer):
    def respond(self, request):
        return Response(200, "ok")


async def _post(user, api, network):
    user.program("codex", f"{inspect.getsource(_codex)}\n_codex()")
    write_config(user.home / ".codex/config.toml", openai_base_url=api.origin)
    agent = {"network": network, "env": {"DIRECT": api.origin}}
    user.configure(primary="codex", agents={"codex": agent})
    async with live(user) as session:
        seen = await turn(session)
    assert seen.end.outcome == "done", seen.end.message
    return median(json.loads(of(seen.events, ev.Replied)[0].text))


def _requests(user):
    code = (Path(sysconfig.get_path("stdlib")) / "_pydecimal.py").read_text()
    pieces = [code[at : at + 1000] for at in range(0, 215_000, 1000)]
    (user.project / "pieces.json").write_text(json.dumps(pieces))
    (user.project / ".env").write_text("".join(f"KEY{n}=secret-{n}-value\n" for n in range(20)))
    with _Api() as api:
        direct = anyio.run(_post, user, api, "open")
        relayed = anyio.run(_post, user, api, "relay")
    last = len(api.requests[-1].body)
    report("a request of 200 kB", f"{direct:.1f} ms direct, {relayed:.1f} ms through the relay")
    judge("  added ms, with the scan and the commit", relayed - direct, at_most=10)
    with closing(sqlite3.connect(find_log(find_home().sessions, "last"))) as db:
        [(count, size)] = db.execute(
            "SELECT count(*), sum(length(at || type || body || digest || hash || salt || text))"
            " FROM events JOIN content USING (seq) WHERE type = 'request_sent'"
        )
    assert count == REQUESTS
    report(f"the log after {count} requests", f"{size:,} bytes, and the last body {last:,}")
    judge("  over the last body", size / last, at_most=1.5)


async def _copy(user):
    """The seconds of the first refresh, of a later one, and of finding an edit."""
    async with live(user) as session:
        copy, times = session._workspace.copy, []
        for number in range(6):
            (user.project / "d0/d0/f0.py").write_text(f"value = {number}\n")
            began = time.perf_counter()
            await copy.refresh()
            (copy.folder / "d0/d0/f1.py").write_text(f"edit = {number}\n")
            middle = time.perf_counter()
            assert len((await copy.changes()).edits) == 1
            times.append((middle - began, time.perf_counter() - middle))
    return times[0][0], *map(median, zip(*times[1:], strict=True))


def run(user):
    user.install("bwrap")
    _requests(user)
    for size in (5_000, 50_000):
        make_files(other := User(user.home / str(size)), size)
        time.sleep(2)  # A file that is newer is copied again each time.
        first, later, edits = anyio.run(_copy, other)
        report(
            f"the copy of {size:,} files", f"{first:.2f} s at first, {edits:.2f} s to find edits"
        )
        judge("  seconds for a later refresh", later, at_most=1)
