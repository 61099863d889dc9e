"""A loopback mock of the Messages API, for the real Claude Code CLI to talk to."""

import json
from itertools import count

from .http import FakeServer, Response

_ids = count(1)


def text(words):
    return {"type": "text", "text": words}


def tool(name, **input):
    return {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": input}


def error(status, kind, message):
    return Response(status, {"type": "error", "error": {"type": kind, "message": message}})


class FakeAnthropic(FakeServer):
    """Gives its replies in order, then repeats the last.

    A reply is a block, a list of blocks or an error. Or it is a function, which may block, and
    after which the connection is dropped.
    """

    def __init__(self, *replies):
        super().__init__()
        self.replies = list(replies)

    @property
    def received(self):
        return b"".join(request.body for request in self.requests).decode()

    def respond(self, request):
        if (request.method, request.path.partition("?")[0]) != ("POST", "/v1/messages"):
            return error(404, "not_found_error", "not found")
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply):
            return reply()
        if isinstance(reply, Response):
            return reply
        events = _events(request.json()["model"], reply if isinstance(reply, list) else [reply])
        body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
        return Response(200, body, {"Content-Type": "text/event-stream"})


def _events(model, blocks):
    usage = {"input_tokens": 100, "output_tokens": 1}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            arguments = json.dumps(block["input"])
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": arguments}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 20}}
    yield {"type": "message_stop"}
