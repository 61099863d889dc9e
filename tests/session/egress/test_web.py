"""The fetch tool. A proxy on loopback plays the public hosts, and name look-ups are faked."""

import gzip
import socket

import anyio
import pytest

from sayso import events as ev
from sayso.session.egress import web
from support.http import FakeServer, Response
from support.ledger import AuditedLog
from support.model import call
from support.session import live, of, turn

SECRET = "w7qp2lxv9rtz4kbn8myc"
HTML = {"Content-Type": "text/html"}


class Site(FakeServer):
    def __init__(self):
        super().__init__()
        self.pages = {}

    def respond(self, request):
        return self.pages.get(request.path, Response(200, "<h1>Hello</h1>", HTML))

    @property
    def paths(self):
        return [request.path for request in self.requests]


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def proxy(user, site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.origin)
    return site


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """The names that were looked up. Only inside.example has an address, on loopback."""
    names = []

    async def look_up(host, port, **_):
        names.append(host)
        if host not in ("127.0.0.1", "inside.example"):
            raise socket.gaierror
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", ("127.0.0.1", port))]

    monkeypatch.setattr(anyio, "getaddrinfo", look_up)
    return names


@pytest.fixture
def fetch(user, model):
    async def fetch(*urls, answer=True, window=32_000, **options):
        user.configure(agents={"local": model.agent(context_tokens=window)})
        model.script = [call("fetch", url=u) if isinstance(u, str) else u for u in urls]
        async with live(user, **options) as session:
            seen = await turn(session, answer=answer)
        outputs = [event.output for event in of(seen.events, ev.ToolFinished)]
        return [question.request for question in seen.questions], outputs

    return fetch


def is_offered(model):
    return "fetch" in [tool["function"]["name"] for tool in model.chats[0]["tools"]]


async def test_the_whole_url_is_shown_logged_and_counted(fetch, proxy, model):
    [asked], outputs = await fetch("HTTP://Docs.example/a b?q=" + "x" * 500 + "#part")
    target = "/a%20b?q=" + "x" * 500
    assert proxy.paths == [asked.subject] == [f"http://docs.example{target}"]
    assert (outputs, is_offered(model)) == (["# Hello"], True)
    log = AuditedLog()
    assert [(row.destination, row.bytes) for row in log.ledger] == [("docs.example", len(target))]
    assert [each.body for each in log.sent] == [target.encode()]


async def test_a_small_model_is_not_told_of_it_and_can_use_it(fetch, site, model):
    _, outputs = await fetch(site.origin, window=8_000)
    assert (outputs, is_offered(model)) == (["# Hello"], False)


@pytest.mark.parametrize(("answer", "local_only"), [(False, False), (None, False), (True, True)])
async def test_with_no_yes_no_name_is_looked_up(fetch, proxy, lookups, answer, local_only):
    await fetch("http://docs.example/", answer=answer, local_only=local_only)
    assert lookups == proxy.requests == AuditedLog().ledger == []


async def test_always_covers_one_host_and_no_redirect_to_another(fetch, proxy):
    proxy.pages["http://a.example/2"] = Response(302, headers={"Location": "//b.example/?x"})
    asked, _ = await fetch("http://a.example/1", "http://a.example/2", answer=["always", False])
    assert [each.subject for each in asked] == ["http://a.example/1", "http://b.example/?x"]
    assert proxy.paths == ["http://a.example/1", "http://a.example/2"]
    assert len(AuditedLog().ledger) == 2


async def test_a_redirect_on_the_same_host_is_a_question_too(fetch, site):
    site.pages["/old"] = Response(301, headers={"Location": "new"})
    asked, outputs = await fetch(f"{site.origin}/old")
    assert (asked[1].subject, outputs) == (f"{site.origin}/new", ["# Hello"])
    assert [each.scopes for each in asked] == [(), ()]


async def test_no_lasting_yes_covers_a_name_that_leads_here(fetch, site, lookups):
    url = f"http://inside.example:{site.port}"
    asked, _ = await fetch(f"{url}/1", f"{url}/2", answer=["always", True, False])
    assert ["at 127.0.0.1" in each.reason for each in asked] == [False, True, True]
    assert site.paths == ["/1"]
    assert lookups == ["inside.example"] * 2
    assert len(AuditedLog().sent) == 1


async def test_private_text_in_a_url_is_stopped(user, fetch, proxy, lookups):
    (user.project / ".env").write_text(f"API_TOKEN={SECRET}\n")
    escaped = "".join(f"%{ord(each):02x}" for each in SECRET)
    _, outputs = await fetch(f"http://a.example/?{escaped}", f"http://{SECRET}.example/")
    assert ["private text from .env" in each for each in outputs] == [True, True]
    assert (proxy.requests, lookups) == ([], ["a.example"])


async def test_a_policy_blocks_a_host_with_no_question(user, fetch, site, lookups, monkeypatch):
    user.bind('allow_hosts = ["a.example"]', monkeypatch)
    asked, [output] = await fetch("http://b.example/")
    assert asked == lookups == []
    assert "allow_hosts" in output


async def test_a_later_part_of_a_page_is_not_fetched_again(fetch, site):
    site.pages["/"] = Response(
        200, gzip.compress(b"word " * 50_000 + b"end"), {"Content-Encoding": "gzip"}
    )
    asked, outputs = await fetch(site.origin, call("fetch", url=site.origin, offset=250_000))
    assert "Fetch again with offset=" in outputs[0]
    assert (outputs[1], len(asked), site.paths) == ("end", 1, ["/"])


@pytest.mark.real
async def test_what_is_not_a_page_is_a_clear_error(fetch, site):
    site.pages = {
        "/png": Response(200, b"\x89PNG", {"Content-Type": "image/png"}),
        "/gone": Response(404, "no such page"),
        "/file": Response(302, headers={"Location": "file:///notes.txt"}),
        "/broken": Response(200, "text", {"Content-Encoding": "gzip"}),
        "/loop": Response(302, headers={"Location": "/loop"}),
        "/drop": None,
    }
    _, outputs = await fetch(*(site.origin + path for path in site.pages))
    causes = ("image/png", "404", "not an http", "Error", "more than 5 times", "broke off")
    assert [cause in text for cause, text in zip(causes, outputs, strict=True)] == [True] * 6


@pytest.mark.real
async def test_an_endless_page_is_cut_and_a_silent_one_fails(fetch, site, monkeypatch):
    site.pages["/"] = Response(200, iter(lambda: b"x" * 65_536, None))
    _, outputs = await fetch(site.origin, call("fetch", url=site.origin, offset=2_999_999))
    assert outputs[1].startswith("x\n[Only its first")
    monkeypatch.setattr(web, "FETCH_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        _, [output] = await fetch(f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert "did not answer" in output


@pytest.mark.real
async def test_an_agent_off_the_machine_is_asked_about_too(user, model, site):
    user.configure(agents={"local": model.agent(egress="cloud")})
    model.script = [call("fetch", url=site.origin)]
    async with live(user) as session:
        seen = await turn(session, answer=True)
    assert (len(seen.questions), model.chats[-1]["messages"][-1]["content"]) == (1, "# Hello")
    assert [(row.via == "call", row.requests) for row in AuditedLog().ledger] == [
        (False, 2),
        (True, 1),
    ]


async def test_local_only_does_not_offer_it(fetch, model):
    await fetch(local_only=True)
    assert not is_offered(model)


async def test_another_agents_name_for_it_works(fetch, site):
    _, outputs = await fetch(call("WebFetch", url=site.origin, prompt="the title"))
    assert outputs == ["# Hello"]
