"""A loopback mock of the Messages API, for sayso's loop and the real Claude Code to talk to."""

import json
from itertools import count

from .http import FakeServer, Response

_ids = count(1)


def text(words):
    return {"type": "text", "text": words}


def tool(name, **input):
    return {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": input}


def thinking(words, signature):
    return {"type": "thinking", "thinking": words, "signature": signature}


def stream(*events):
    body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
    return Response(200, body, {"Content-Type": "text/event-stream"})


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
        if b"naming a coding session" in request.body:  # Claude Code's interface asks on the side.
            reply = text('{"title": "A task"}')
        else:
            reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(reply):
            return reply()
        if isinstance(reply, Response):
            return reply
        blocks = reply if isinstance(reply, list) else [reply]
        return stream(*events(*blocks, model=request.json()["model"]))


def events(*blocks, model="fake", stop=None, **usage):
    usage = {"input_tokens": 100, "output_tokens": 1, **usage}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": model}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    for index, block in enumerate(blocks):
        empty, deltas = _pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = stop or ("tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn")
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 20}}
    yield {"type": "message_stop"}


def _pieces(block):
    """The fields that a block starts without, and the deltas that fill them."""
    match block["type"]:
        case "text":
            return {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        case "tool_use":
            parts = _halves(json.dumps(block["input"]))
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in parts]
        case "thinking":
            said = [{"type": "thinking_delta", "thinking": p} for p in _halves(block["thinking"])]
            signed = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [*said, signed]
        case _:
            return {}, []


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]
