import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.config import find_home
from sayso.store.reader import BadEventError
from sayso.tools.doctor.setup import examine
from sayso.tools.replay.audit import Audit
from support.http import FakeServer, Response, free_port, wait_for_port
from support.ledger import AuditedLog
from support.mcp import FakeHttpMcp, FakeMcp
from support.model import Held, call
from support.session import live, next_update, of, on_disk, seated, send, stored, turn

pytestmark = pytest.mark.real

SECRET = "w7Qp2LxV9rTz4KbN8mYc"
slow = pytest.mark.real


@pytest.fixture
def server():
    with FakeHttpMcp() as server:
        yield server


@pytest.fixture
def configure(user, model, server):
    def configure(**settings):
        user.configure(agents={"local": model.agent()}, mcp={"notes": server.settings(**settings)})

    configure()
    return configure


def said(seen):
    warned = (event.text for event in of(seen.events, ev.Warned))
    return " ".join([*warned, *(event.output for event in of(seen.events, ev.ToolFinished))])


async def test_the_log_has_each_body_and_no_key(user, model, server, configure, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    (user.project / ".env").write_text(f"KEY={SECRET}\n")
    url = server.origin + "/${KEY}/${PART:-mcp}?key=${KEY}"
    configure(url=url, headers={"Authorization": "Bearer ${KEY}"})
    model.script = [call("notes__add", text="é"), "done", call("notes__add"), call("notes__add")]
    async with live(user) as session:
        first = await turn(session, answer=True)
        await turn(session, answer=[True, False])
    [asked] = (question.request for question in first.questions)
    assert (asked.kind, asked.measured, asked.scopes) == ("egress", True, ())
    assert server.calls == [{"text": "é"}, {}]
    assert {(each.path, each.headers["Authorization"]) for each in server.requests} == {
        (f"/{SECRET}/mcp?key={SECRET}", f"Bearer {SECRET}")
    }
    log = AuditedLog()
    assert [each.body for each in log.sent] == [each.body for each in server.requests]
    assert [row.authority for row in log.ledger] == ["config", "approval", "approval"]
    assert sum(row.bytes for row in log.ledger) == sum(len(r.body) for r in server.requests)
    assert SECRET.encode() not in on_disk(user)
    assert not any(str(user.project).encode() in each.body for each in server.requests)


@pytest.mark.parametrize("argument", ["model", pytest.param("text", marks=slow)])
async def test_private_text_is_stopped_even_after_a_yes(user, model, server, configure, argument):
    (user.project / ".env").write_text(f"API_TOKEN={SECRET}\n")
    model.script = [call("notes__add", **{argument: SECRET})]
    async with live(user) as session:
        seen = await turn(session, answer=True)
    assert server.calls == []
    assert "private text from .env" in said(seen)


@pytest.mark.parametrize(
    "policy",
    [
        "local_only = true",
        'allow_hosts = ["example.com"]',
        "standing_grants = false",
        pytest.param('[archive]\ndsn = "host=127.0.0.1 port={port}"\nrequired = true', marks=slow),
    ],
)
async def test_a_policy_stops_even_the_handshake(user, server, configure, monkeypatch, policy):
    user.bind(policy.format(port=free_port()), monkeypatch)
    async with live(user) as session:
        seen = await turn(session, answer=False)
    assert (server.requests, seen.end.outcome) == ([], "done")
    assert "MCP server notes" in said(seen)


async def test_after_a_revoke_the_handshake_is_a_question(user, server, configure):
    async with live(user) as session:
        await send(session, ev.Revoke())
        seen = await turn(session, answer=True)
    assert len(seen.questions) == 1
    log, audit = AuditedLog(), Audit()
    assert [row.authority for row in log.ledger] == ["approval"]
    for record in log.records():
        if isinstance(record.event, ev.EgressStarted):
            unasked = replace(record.event, authority="config", request=None)
            with pytest.raises(BadEventError, match="was revoked"):
                audit.check(replace(record, event=unasked))
        audit.check(record)


@slow
async def test_a_revoke_ends_a_call_that_is_under_way(user, model, server, configure):
    held, respond = Held(None), server.respond
    server.respond = lambda r: held(r) if b"tools/call" in r.body else respond(r)
    model.script = [call("notes__add")]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(ev.Prompt("help"))
        question = await next_update(updates, ev.Question)
        await link.send(ev.Answer(question.request.request, True))
        await held.arrival()
        await link.send(ev.Revoke())
        end = await next_update(updates, ev.TurnFinished)
        held.release()
    assert end.outcome == "cancelled"
    assert [each.body for each in AuditedLog().sent] == [each.body for each in server.requests]


@slow
async def test_a_server_that_is_declared_local_is_no_egress(user, model, server, configure):
    configure(egress="local")
    model.script = [call("notes__add")]
    async with live(user, local_only=True) as session:
        seen = await turn(session, answer=True)
    assert (seen.questions[0].request.kind, server.calls, AuditedLog().ledger) == ("tool", [{}], [])


@slow
@pytest.mark.parametrize("egress", ["local", "cloud"])
async def test_no_redirect_leads_to_another_origin(user, server, configure, egress):
    configure(egress=egress)
    with FakeServer() as other:
        server.respond = lambda _: Response(307, headers={"Location": f"{other.origin}/{SECRET}"})
        async with live(user) as session:
            seen = await turn(session)
    assert other.requests == []
    assert "redirects elsewhere" in said(seen)
    assert SECRET.encode() not in on_disk(user)


@slow
async def test_a_server_that_restarted_gets_a_new_handshake(user, model, server, configure):
    async with live(user) as session:
        await turn(session)
        server.session, model.script = "second", [call("notes__add"), call("notes__add")]
        seen = await turn(session, answer=True)
    assert said(seen) == "added added"
    assert [each.body for each in AuditedLog().sent] == [each.body for each in server.requests]


@slow
@pytest.mark.parametrize(
    ("settings", "status", "problem"),
    [
        ({"url": "${UNSET}"}, 200, "UNSET is not set"),
        ({"url": "ftp://127.0.0.1"}, 200, "not an http or https URL"),
        ({"headers": {"Key": "a\nb"}}, 200, "that HTTP forbids"),
        ({}, 401, "a key in headers"),
        ({}, 500, "it answered 500"),
        ({}, None, "broke off"),
    ],
)
async def test_a_faulty_server_is_one_warning(user, server, configure, settings, status, problem):
    configure(**settings)
    server.respond = lambda _: status and Response(status)
    async with live(user) as session:
        first, second = await turn(session), await turn(session)
    assert problem in said(first)
    assert (first.end.outcome, said(second)) == ("done", "")


@slow
async def test_doctor_does_not_contact_it(user, server, configure):
    configure(url=f"{server.origin}/{SECRET}")
    report = await examine(find_home(), user.project)
    assert "It was not contacted" in repr(report)
    assert SECRET not in repr(report)
    assert server.requests == []


async def test_a_repository_starts_no_server(user, model, server):
    notes = FakeMcp(user)
    on_stdio = {"command": notes.command[0], "args": notes.command[1:]}
    servers = {"a": on_stdio, "b": {"type": "http", **server.settings()}}
    (user.project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    user.configure(agents={"local": model.agent()})
    async with live(user) as session:
        await turn(session, answer=True)
    assert (notes.heard, server.requests, of(stored(), ev.PermissionRequest)) == ([], [], [])


CURRENT = """
import sys
from mcp.server import MCPServer

server = MCPServer("sums")

@server.tool()
def add(a: int, b: int) -> int:
    return a + b

server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""
REFUSES_INITIALIZE = """
import json, subprocess, sys
real = subprocess.Popen([sys.executable, "-c", sys.argv[1]], stdin=subprocess.PIPE, bufsize=0)
for line in sys.stdin.buffer:
    if (request := json.loads(line)).get("method") == "initialize":
        error = {"code": -32601, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
    else:
        real.stdin.write(line)
"""


@slow
async def test_the_current_revision_alone_is_enough(user, model, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    servers = {
        "pipe": {"command": ["${PYTHON}", "-c", REFUSES_INITIALIZE, CURRENT]},
        "web": {"url": f"http://127.0.0.1:{(port := free_port())}/mcp"},
    }
    user.configure(agents={"local": model.agent()}, mcp=servers)
    model.script = [call("pipe__add", a=1, b=2), call("web__add", a=3, b=4)]
    with subprocess.Popen([sys.executable, "-c", CURRENT, str(port)]) as web:
        try:
            assert wait_for_port(port, web)
            async with live(user) as session:
                seen = await turn(session, answer=True)
        finally:
            web.kill()
    assert said(seen) == "3 7"
    sent = [each.body for each in AuditedLog().sent]
    assert [json.loads(body)["method"] for body in sent] == [
        *("server/discover", "tools/list", "tools/call")
    ]
    assert b"2026-07-28" in sent[-1]
