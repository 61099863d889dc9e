"""Scripted MCP servers, which start at once and write down all that they are given."""

import json

from .http import FakeServer, Response

_SOURCE = r"""
import json, os, sys
log, script = open(sys.argv[1], "a", buffering=1), json.loads(sys.argv[2])
print(json.dumps({"cwd": os.getcwd(), "env": dict(os.environ)}), file=log)
print("a banner", flush=True)
print("chatter on stderr", file=sys.stderr)
for line in sys.stdin:
    log.write(line)
    request = json.loads(line)
    method, params = request.get("method"), request.get("params", {})
    if method == "initialize":
        info = {"serverInfo": {"name": "fake", "version": "1"}, "capabilities": {"tools": {}}}
        result = {"protocolVersion": params["protocolVersion"], **info}
    elif method == "tools/list":  # One tool a page.
        names, at = list(script), int(params.get("cursor", 0))
        result = {"tools": [{"name": names[at], "inputSchema": {"type": "object"}}]}
        result |= {"nextCursor": str(at + 1)} if names[at + 1 :] else {}
    elif method == "tools/call":
        result = eval(script[params["name"]])
        if isinstance(result, str):
            result = {"content": [{"type": "text", "text": result}]}
    else:
        continue
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


class FakeMcp:
    """`tools` maps each name to a Python expression for its result, or its text."""

    def __init__(self, user, name="notes", tools=None):
        self._log = user.home / f"{name}.jsonl"
        program = user.program(f"{name}-server", _SOURCE)
        self.command = [str(program), str(self._log), json.dumps(tools or {"add": "'added'"})]

    def settings(self, **extra):
        return {"command": self.command, **extra}

    @property
    def heard(self):
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return list(map(json.loads, lines))

    @property
    def starts(self):
        return [entry for entry in self.heard if "cwd" in entry]

    @property
    def calls(self):
        called = (entry["params"] for entry in self.heard if entry.get("method") == "tools/call")
        return [(params["name"], params["arguments"]) for params in called]


class FakeHttpMcp(FakeServer):
    """A server of an older revision, with one tool, `add`. Change `session` to restart it."""

    session = "first"

    def settings(self, **extra):
        return {"url": f"{self.origin}/mcp", **extra}

    @property
    def calls(self):
        sent = (request.json() for request in self.requests)
        return [each["params"]["arguments"] for each in sent if each["method"] == "tools/call"]

    def respond(self, request):
        message, known = request.json(), request.headers["Mcp-Session-Id"]
        if message["method"] == "initialize":
            info = {"serverInfo": {"name": "fake", "version": "1"}, "capabilities": {"tools": {}}}
            result = {"protocolVersion": "2025-06-18", **info}
        elif known != self.session:
            return Response(404 if known else 400)
        elif message["method"] == "tools/list":
            result = {"tools": [{"name": "add", "inputSchema": {"type": "object"}}]}
        elif message["method"] == "tools/call":
            result = {"content": [{"type": "text", "text": "added"}]}
        else:
            return Response(202)
        answer = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return Response(200, answer, {"Mcp-Session-Id": self.session})
