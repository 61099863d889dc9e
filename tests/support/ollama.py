"""A scripted Ollama. Its own API takes replies from `lines`, and is missing once that is empty."""

import json

from support.http import Response
from support.model import FakeModel


def said(content="", **message):
    return {"message": {"role": "assistant", "content": content, **message}, "done": False}


END = said() | {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 2}


class FakeOllama(FakeModel):
    def __init__(self):
        super().__init__()
        self.lines = []
        self.routes["/api/version"] = {"version": "0.24.0"}
        self.routes["/api/tags"] = {"models": [{"name": "fake:latest"}]}
        self.routes["/v1/models"] = {"data": [{"id": "fake:latest"}]}
        self.load(4096)

    def load(self, window, **more):
        model = {"name": "fake:latest", "context_length": window, **more}
        self.routes["/api/ps"] = {"models": [model]}

    @property
    def native(self):
        return [r.json() for r in self.requests if (r.method, r.path) == ("POST", "/api/chat")]

    def respond(self, request):
        if request.path != "/api/chat" or not self.lines:
            return super().respond(request)
        if request.method != "POST":
            return Response(405, "method not allowed")
        if isinstance(reply := self.lines.pop(0), Response):
            return reply
        self.load(request.json()["options"]["num_ctx"])
        body = "".join(f"{json.dumps(line)}\n" for line in reply)
        return Response(200, body, {"Content-Type": "application/x-ndjson"})
