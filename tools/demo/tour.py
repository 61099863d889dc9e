"""The demo: the real commands, on a scratch project and a scratch home that it then removes."""

import json
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Generator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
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

[agents.adviser-stand-in]
kind = "openai"
url = {url}
model = "scripted"
egress = "cloud"

[[rules]]
task = "advice"
agent = "narrow"
consult = "adviser-stand-in"
check = {check}

[[rules]]
task = "handover"
agent = "narrow"
fallback = "wide-cloud-stand-in"
check = {check}
"""
_ADVICE: Final = f"""\
The comparison leaves out 50 itself.

shop.py
```python
{_PROJECT["shop.py"].replace(">", ">=")}```
"""
_INTRODUCTION: Final = """\
A scratch project has a one-line bug and a failing test. There are three agents:

  narrow               a repair program that tries a few changes. It plays your local model.
  adviser-stand-in     a scripted server with one piece of advice. It plays a cloud model.
  wide-cloud-stand-in  the repair program, trying many changes. It plays a cloud engine.

Each stand-in really runs on this machine, but is declared as cloud, so sayso treats it as such.
Your own config and sessions are not touched."""
_FIX: Final = ("run", "Fix the free shipping bug", "--task")


def run_demo() -> None:
    with TemporaryDirectory(prefix="sayso-demo-") as scratch, _adviser(_ADVICE) as url:
        home, project = Path(scratch, "home"), Path(scratch, "project")
        _set_up(home, project, url)
        sayso = [sys.executable, "-P", "-m", "sayso"]
        env = os.environ | {"SAYSO_HOME": str(home)}

        def step(title: str, *args: str, attended: bool = False) -> None:
            print(styled(f"\n== {title}", "bold", sys.stdout))
            print(f"$ sayso {shlex.join(args)}", flush=True)
            stdin = None if attended else subprocess.DEVNULL
            subprocess.run(
                [*sayso, *args], cwd=project, env=env, stdin=stdin, stderr=subprocess.STDOUT
            )

        print(_INTRODUCTION)
        step("With nobody to ask, sayso refuses even to ask for advice", *_FIX, "advice")
        if sys.stdin.isatty():
            step("On a terminal it asks. The default is No", *_FIX, "advice", "-c", attended=True)
        else:
            print("\nRun `sayso demo` on a terminal to be asked, and to see the bug fixed.")
        step("Each request that left", "replay", "sent", "last")
        listed = subprocess.run(
            [*sayso, "replay", "sent", "last", "--json"], cwd=project, env=env, capture_output=True
        )
        for request in json.loads(listed.stdout or "[]"):
            step("Its exact bytes", "replay", "sent", "last", "--body", str(request["seq"]))
        if sys.stdin.isatty():
            if (project / "shop.py").read_text() != _PROJECT["shop.py"]:
                step("Take the fix back, to try another way", "undo")
            step("A handover is a question of its own", *_FIX, "handover", "-c", attended=True)
        step("Every decision is in the log", "replay", "why", "last")
        step("What left the machine, and who allowed it", "replay", "ledger")
        step("The log is as it was written", "replay", "verify")


@contextmanager
def _adviser(advice: str) -> Generator[str]:
    """Serve a chat API that always gives this advice. Yields the API's base URL."""
    chunk = {"choices": [{"index": 0, "delta": {"content": advice}, "finish_reason": "stop"}]}
    reply = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


def _set_up(home: Path, project: Path, url: str) -> None:
    home.mkdir()
    project.mkdir()
    for name, text in _PROJECT.items():
        (project / name).write_text(text)
    check = shlex.join([sys.executable, "test_shop.py"])
    repair = [sys.executable, str(Path(__file__).with_name("repair.py")), "--test", check]
    searches = {search: [*repair, "--search", search] for search in ("narrow", "wide")}
    values = searches | {"check": check, "url": url}
    quoted = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
    (home / "config.toml").write_text(_CONFIG.format(**quoted), encoding="utf-8")
