"""A loopback mock of the Responses API, for sayso's loop and the real Codex CLI to talk to."""

import json
from itertools import count

from .http import FakeServer, Response

USAGE = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
_ids = count(1)


def text(words):
    content = [{"type": "output_text", "text": words}]
    return {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": content}


def reasoning(words, **fields):
    summary = [{"type": "summary_text", "text": words}]
    return {"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": summary, **fields}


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


def events(*items, cached=0, **ending):
    """Every event of an answer, as OpenAI sends them. `ending` goes into the last response."""
    response = {"id": f"resp_{next(_ids)}", "object": "response", "created_at": 1, "model": "fake"}
    response |= {"output": [], "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    items = [*map(_whole, items)]
    usage = USAGE | {
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    last = response | {"status": "completed", "output": items, "usage": usage} | ending
    steps = [
        ("created", {"response": response}),
        *(step for at, item in enumerate(items) for step in _steps(at, item)),
        (last["status"], {"response": last}),
    ]
    return [
        {"type": f"response.{kind}", "sequence_number": number, **fields}
        for number, (kind, fields) in enumerate(steps)
    ]


def _whole(item):
    if item["type"] != "message":
        return {"id": f"fc_{next(_ids)}"} | item
    parts = [part | {"annotations": []} for part in item["content"]]
    return item | {"status": "completed", "content": parts}


def _steps(at, item):
    place = {"output_index": at, "item_id": item["id"]}
    empty = {"content": [], "summary": [], "arguments": ""}
    begun = {key: empty.get(key, value) for key, value in item.items()}
    yield "output_item.added", {"output_index": at, "item": begun}
    if item["type"] == "message":
        place, [part] = place | {"content_index": 0}, item["content"]
        yield "content_part.added", place | {"part": part | {"text": ""}}
        kind, whole, place = "output_text", part["text"], place | {"logprobs": []}
    elif item["type"] == "reasoning":
        place, [part] = place | {"summary_index": 0}, item["summary"]
        yield "reasoning_summary_part.added", place | {"part": part | {"text": ""}}
        kind, whole = "reasoning_summary_text", part["text"]
    else:
        kind, whole = "function_call_arguments", item["arguments"]
    for piece in whole[: len(whole) // 2], whole[len(whole) // 2 :]:
        yield f"{kind}.delta", place | {"delta": piece}
    yield "output_item.done", {"output_index": at, "item": item}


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
        if b"single-line task title" in request.body:  # Codex's interface asks on the side.
            reply = text('{"title": "A task"}')
        else:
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
