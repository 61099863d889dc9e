"""A loopback mock of the Responses API, for the real Codex CLI to talk to."""

import json
from itertools import count

from .http import FakeServer, Response

USAGE = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
_ids = count(1)


def text(words):
    content = [{"type": "output_text", "text": words}]
    return {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": content}


def reasoning(words):
    summary = [{"type": "summary_text", "text": words}]
    return {"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": summary}


def tool(name, **arguments):
    call = {"type": "function_call", "call_id": f"call_{next(_ids)}", "name": name}
    return call | {"arguments": json.dumps(arguments)}


def shell(command, **arguments):
    return tool("exec_command", cmd=command, login=False, **arguments)


def patch(*lines):
    call = {"type": "custom_tool_call", "call_id": f"call_{next(_ids)}", "name": "apply_patch"}
    return call | {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])}


def error(status, code, message):
    return Response(status, {"error": {"type": code, "code": code, "message": message}})


def stream(*events):
    body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
    return Response(200, body, {"Content-Type": "text/event-stream"})


class FakeResponses(FakeServer):
    """Gives its replies in order, then repeats the last.

    A reply is an item, a list of items, a Response, or a function that returns one of these.
    """

    def __init__(self, *replies):
        super().__init__()
        self.replies = list(replies)

    @property
    def received(self):
        return b"".join(request.body for request in self.requests).decode()

    def respond(self, request):
        if (request.method, request.path) != ("POST", "/v1/responses"):
            return error(404, "not_found", "not found")
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        reply = reply() if callable(reply) else reply
        if reply is None or isinstance(reply, Response):
            return reply
        items = reply if isinstance(reply, list) else [reply]
        response = {"id": f"resp_{next(_ids)}"}
        return stream(
            {"type": "response.created", "response": response},
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": response | {"usage": USAGE}},
        )
