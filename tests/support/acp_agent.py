"""A scripted ACP agent, which writes down all that it hears."""

import json
from pathlib import Path

# For each method, a list of frames to send. It waits for the answer to each request among them.
_SOURCE = """
import json, os, sys
script, log = json.load(open(__file__ + ".json")), open(__file__ + ".log", "a", buffering=1)
print(json.dumps({"pid": os.getpid()}), file=log)
def hear():
    log.write(line := sys.stdin.readline())
    return json.loads(line) if line else sys.exit()
while request := hear():
    for frame in script.get(request.get("method"), []):
        if "signal" in frame:
            os.kill(os.getpid(), frame["signal"])
        print(json.dumps(frame if "method" in frame else frame | {"id": request["id"]}), flush=True)
        if frame.get("id") == "wait":
            hear()
"""
END = {"result": {"stopReason": "end_turn"}}


class FakeAcpAgent:
    def __init__(self, user, name="agent"):
        self.path = user.program(name, _SOURCE)
        self.offers, self.script = {}, {}

    def will(self, *frames, end=END):
        script = {
            "initialize": [{"result": {"protocolVersion": 1, **self.offers}}],
            "session/new": [{"result": {"sessionId": "s"}}],
            "session/prompt": [*frames, end],
        }
        Path(f"{self.path}.json").write_text(json.dumps(script | self.script))

    @property
    def heard(self):
        log = Path(f"{self.path}.log")
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []

    @property
    def answers(self):
        return [frame.get("result") for frame in self.heard if frame.get("id") == "wait"]

    @property
    def choices(self):
        return [answer["outcome"].get("optionId") for answer in self.answers]


def update(name, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": name, **fields}}
    return {"method": "session/update", "params": params}


def say(text, name="agent_message_chunk"):
    return update(name, content={"type": "text", "text": text})


def total(amount):
    return update("usage_update", used=1, size=9, cost={"amount": amount, "currency": "USD"})


def request(method, **params):
    return {"id": "wait", "method": method, "params": {"sessionId": "s", **params}}


def ask(kind, options=("allow_always", "allow_once", "reject_once"), **given):
    call = {"toolCallId": f"{kind} {given}", "kind": kind, "rawInput": given}
    options = [{"optionId": each, "name": each, "kind": each} for each in options]
    return request("session/request_permission", toolCall=call, options=options)
