"""A scripted server that speaks OpenAI's streaming chat API.

Each chat request takes the next reply from the script, or "ok" once that is empty:

- a str is said, word by word;
- `call("read_file", path="a.py")` calls a tool, and a tuple mixes text and several calls;
- an int is an error with that status;
- `chunks(...)` streams exactly what it is given, and any other `Response` is sent as it is;
- None drops the connection;
- a function is given the request's body, may block, and returns any of these.
"""

import asyncio
import json
import re
import socket
import threading
import weakref
from dataclasses import dataclass

from support.http import FakeServer, Response

DONE = b"data: [DONE]\n\n"


@dataclass
class Call:
    name: str
    arguments: str


def call(name, /, **arguments):
    return Call(name, json.dumps(arguments))


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def chunks(*items):
    """A stream of dicts as events and bytes as they are. A function is called when it is due."""

    def pieces():
        for item in items:
            if callable(item):
                item()
            else:
                yield item if isinstance(item, bytes) else f"data: {json.dumps(item)}\n\n".encode()

    return Response(200, pieces(), {"Content-Type": "text/event-stream"})


def counted(text, prompt_tokens, **usage):
    """A reply that says how many tokens the server read."""
    usage = {"prompt_tokens": prompt_tokens, **usage}
    return chunks(delta("stop", content=text), {"choices": [], "usage": usage}, DONE)


def error(status, message, **fields):
    return Response(status, {"error": {"message": message, **fields}})


def _stream(parts):
    yield delta(role="assistant", content=None)
    for text in (part for part in parts if isinstance(part, str)):
        yield from (delta(content=word) for word in re.findall(r"\S+\s*|\s+", text))
    calls = [part for part in parts if isinstance(part, Call)]
    for index, made in enumerate(calls):
        half = len(made.arguments) // 2
        head = {"name": made.name, "arguments": made.arguments[:half]}
        yield delta(tool_calls=[{"index": index, "id": f"call_{index}", "function": head}])
        yield delta(tool_calls=[{"index": index, "function": {"arguments": made.arguments[half:]}}])
    yield delta("tool_calls" if calls else "stop")
    yield {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    yield DONE


class FakeModel(FakeServer):
    def __init__(self, *replies, port=0):
        super().__init__(port)
        self.script = list(replies)
        self.routes = {}
        """What a GET of each path returns: a JSON value or a Response."""

    @property
    def url(self):
        return f"{self.origin}/v1"

    @property
    def chats(self):
        return [request.json() for request in self.requests if _is_chat(request)]

    @property
    def posts(self):
        """The chat requests as they arrived, with no probes among them."""
        return [request for request in self.requests if _is_chat(request)]

    def agent(self, **extra):
        return {"kind": "openai", "url": self.url, "model": "fake", **extra}

    def respond(self, request):
        if not _is_chat(request):
            found = self.routes.get(request.path, Response(404, "not found"))
            return found if isinstance(found, Response) else Response(200, found)
        reply = self.script.pop(0) if self.script else "ok"
        if callable(reply):
            reply = reply(request.json())
        match reply:
            case None | Response():
                return reply
            case int():
                return error(reply, f"scripted error {reply}")
            case tuple():
                return chunks(*_stream(reply))
            case list():
                return chunks(*reply)
            case _:
                return chunks(*_stream([reply]))


def _is_chat(request):
    return request.method == "POST" and request.path.partition("?")[0].endswith("/chat/completions")


def dead_url():
    """A URL that refuses connections. Its port stays bound, so no other server can take it."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    weakref.finalize(dead_url, holder.close)
    return f"http://127.0.0.1:{holder.getsockname()[1]}/v1"


def is_previewed(question, post):
    """Whether a chat request is of the size that a question gave, and says only what it showed."""
    texts = (message["content"] or "" for message in post.json()["messages"])
    return question.request.size == len(post.body) and all(t in question.preview for t in texts)


class Held:
    """A reply for a script, which is not given until `release`."""

    def __init__(self, reply):
        self._reply, self._arrived, self._released = reply, threading.Event(), threading.Event()

    def __call__(self, _):
        self._arrived.set()
        self._released.wait(30)
        return self._reply

    async def arrival(self):
        assert await asyncio.to_thread(self._arrived.wait, 30)

    def release(self):
        self._released.set()
