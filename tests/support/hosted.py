"""The mocks of the Messages and Responses APIs behind one face, for tests that hold for both."""

import random
from base64 import b64encode, urlsafe_b64encode
from contextlib import contextmanager
from types import SimpleNamespace

from support import anthropic, responses

_NOISE = random.Random(0).randbytes(600)
SIGNATURE = "EqQB" + b64encode(_NOISE).decode()
ENCRYPTED = "gAAAAAB" + urlsafe_b64encode(_NOISE).decode()

_APIS = {
    "messages": (
        anthropic,
        anthropic.FakeAnthropic,
        lambda words: anthropic.thinking(words, SIGNATURE),
        "messages",
    ),
    "responses": (
        responses,
        responses.FakeResponses,
        lambda words: responses.reasoning(words, encrypted_content=ENCRYPTED),
        "input",
    ),
}


@contextmanager
def hosted_api(name):
    module, fake, thought, conversation = _APIS[name]
    with fake() as server:

        def script(*replies):
            """Each reply is a list of parts, or a Response."""
            server.replies += [
                module.stream(*module.events(*reply)) if isinstance(reply, list) else reply
                for reply in replies
            ]

        def posts():
            return [request for request in server.requests if request.method == "POST"]

        def parts(at):
            """The blocks or items of a request's conversation."""
            entries = posts()[at].json()[conversation]
            if name == "responses":
                return entries
            return [block for entry in entries for block in entry["content"]]

        yield SimpleNamespace(
            name=name,
            server=server,
            settings={"url": f"{server.origin}/v1", "model": "fake", "api": name},
            script=script,
            posts=posts,
            parts=parts,
            thought=thought,
            **{k: getattr(module, k) for k in ("text", "tool", "error", "events", "stream")},
        )
