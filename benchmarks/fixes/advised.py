"""sayso with a scripted adviser, who gives the right hint only if it was sent the faulty line.

The hint is prose and no patch, so the model still makes the edit. The model has half of the time
by itself, and half with the advice. A handover is refused.
"""

import json
import os
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from tempfile import TemporaryDirectory
from threading import Thread
from unittest.mock import patch

import anyio
import tomlkit

from sayso import events as ev
from sayso.config import find_home
from sayso.session.runtime import open_session

from ..harness import report
from .jail import PATH

_HINT = "In {0.file}, the line `{1}` is wrong. It should be `{2}`."


def run(task, folder, server, logs, deadline):
    with _adviser(task.fault) as (url, hints), TemporaryDirectory() as home:
        half = (deadline - time.monotonic()) / 2
        agents = {
            "local": {
                "kind": "openai",
                "url": server.url,
                "model": server.model,
                "timeout_s": half,
            },
            "adviser": {"kind": "openai", "url": url, "model": "script", "egress": "cloud"},
        }
        (logs / "config.toml").write_text(tomlkit.dumps({"consult": "adviser", "agents": agents}))
        environ = {"PATH": PATH, "HOME": home, "SAYSO_HOME": str(logs), "LANG": "C.UTF-8"}
        with patch.dict(os.environ, environ, clear=True):
            anyio.run(_work, task, folder)
    how = "none needed" if not hints else "the right hint" if hints[0] else "no hint"
    report(f"{task.name}, advice", how)
    return ""


async def _work(task, folder):
    async with open_session(find_home(), folder) as session:
        with session.attach(ev.SurfaceInfo("benchmark")) as link:
            await link.send(ev.Prompt(task.prompt, check=task.check))
            async for update in link.updates():
                match update:
                    case ev.Question(request):
                        await link.send(ev.Answer(request.request, request.agent == "adviser"))
                    case ev.Record(event=ev.TurnFinished()):
                        return


@contextmanager
def _adviser(fault):
    hints = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            hints.append(fault.faulty.strip() in body["messages"][-1]["content"])
            hint = _HINT.format(fault, fault.faulty.strip(), fault.original.strip())
            delta = {"content": hint if hints[-1] else "I cannot tell from this."}
            chunk = json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]})
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {chunk}\n\ndata: [DONE]\n\n".encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", hints
        server.shutdown()
