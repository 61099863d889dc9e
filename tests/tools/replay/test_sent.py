"""What left, from a real session with a cloud model and from logs written by hand."""

import csv
import io
import json

import pytest
from msgspec.structs import replace

from sayso import events as ev
from support.model import call
from support.session import live, turn
from support.written import CLOUD, POLICY, ROUTE, Written, runner

ROW = 'Ada "the Countess" Lovelace, 12 St James\'s Square, é'


@pytest.fixture
def replay(capsys, monkeypatch):
    return runner(capsys, monkeypatch)


@pytest.fixture
async def arrived(user, cloud):
    (user.project / "=customers.txt").write_text(f"name\n{ROW}\n")
    (user.project / "copy.txt").write_bytes(f"\ufeffname\r\n  {ROW}\r\n".encode())
    (user.project / "unread.txt").write_text("name\nCharles Babbage, 1 Dorset Street\n")
    user.configure(primary="far", agents={"far": cloud.agent(egress="cloud")})
    cloud.script = ["Hello.", call("read_file", path="=customers.txt"), "Done."]
    async with live(user) as session:
        await turn(session, "First")
        await turn(session, "Second")
    return [request.body for request in cloud.posts]


def rows(replay, *options):
    return json.loads(replay("ledger", *options, "--json")[1])


def test_every_body_comes_back_and_every_account_agrees(user, arrived, replay):
    sent = json.loads(replay("sent", "last", "--json")[1])
    assert [each["body"].encode() for each in sent] == arrived
    assert replay("sent", "last", "--body", sent[1]["seq"])[1].encode() == arrived[1]
    assert [(row["requests"], row["file_count"]) for row in rows(replay)] == [(2, 1), (1, 0)]
    totals = (
        sum(row["bytes"] for row in rows(replay)),
        json.loads(replay("list", "--json")[1])[0]["bytes"],
        json.loads(replay("stats", "--json")[1])["destinations"][0]["bytes"],
    )
    assert set(totals) == {sum(map(len, arrived))}


@pytest.mark.parametrize(
    ("options", "turns"),
    [
        (["--grep", ROW], [2]),
        (["--grep", "First"], [2, 1]),
        (["--grep", "Babbage"], []),
        (["--file", "copy.txt"], [2]),
        (["--file", "unread.txt"], []),
        (["--file", "copy.txt", "--grep", "Babbage"], []),
    ],
)
def test_a_search_finds_text_however_it_was_escaped(arrived, replay, options, turns):
    assert [row["turn"] for row in rows(replay, *options)] == turns
    assert replay("ledger", *options)[2] == ""


def test_a_file_that_is_gone_is_found_by_its_name(user, arrived, replay):
    (user.project / "=customers.txt").unlink()
    _, out, err = replay("ledger", "--file", "=customers.txt")
    assert ("by its name" in out, "is not here" in err) == (True, True)


def test_after_forget_the_figures_stay_and_a_search_says_that_it_is_blind(user, arrived, replay):
    before = [row | {"files": []} for row in rows(replay)]
    assert user.run("forget", "last").returncode == 0
    assert rows(replay) == before
    assert [each["body"] for each in json.loads(replay("sent", "last", "--json")[1])] == [None] * 3
    _, out, err = replay("ledger", "--grep", "First")
    assert ("Nothing has left" in out, "requests with no content left: 3" in err) == (False, True)


def test_a_name_is_no_formula_in_csv(arrived, replay):
    newest, _ = csv.DictReader(io.StringIO(replay("ledger", "--csv")[1]))
    assert (newest["files"], newest["measured"]) == ("'=customers.txt", "true")


def test_the_page_shows_each_text_once_and_none_without_content(arrived, replay):
    page = replay("export", "last", "--format", "html")[1]
    assert page.partition('id="sent"')[2].partition("</section>")[0].count("Lovelace") == 1
    assert "Lovelace" not in replay("export", "last", "--format", "html", "--no-content")[1]


ROUTED = replace(ROUTE, policy=replace(POLICY, agents={"Cloud": ev.AgentPolicy("acp", "cloud")}))
ASKED = ev.PermissionRequest(request="r", kind="egress", agent="Cloud", leg=CLOUD, destination="it")
EGRESS = ev.EgressStarted("Cloud", CLOUD, "it", "approval", "r", 9, measured=True, hosts=("*.a.b",))
OPENING = (ROUTED, ASKED, ev.PermissionApproved("r", "tui", 900), ev.AttemptStarted(CLOUD, True))
REQUEST, TUNNEL = ev.RequestSent("Cloud", 6, "x.a.b:8", 0), ev.TunnelOpened("Cloud", 6, "y.a.b")


def test_a_chosen_host_is_listed_by_itself_only_if_nothing_else_went_there(replay):
    chosen = (ev.HostChosen("Cloud", 6, host) for host in ("y.a.b", "gone.a.b"))
    Written().add(1, *OPENING, EGRESS, *chosen, TUNNEL)
    sent = json.loads(replay("sent", "last", "--json")[1])
    assert [(each["destination"], each["tunnel"]) for each in sent] == [
        ("gone.a.b", False),
        ("y.a.b", True),
    ]


def test_a_tunnel_is_counted_and_a_search_says_that_it_cannot_see_in(replay):
    Written().add(1, *OPENING, EGRESS, TUNNEL, ev.TunnelSent(7, 40), REQUEST, ev.TunnelSent(7, 2))
    sent = json.loads(replay("sent", "last", "--json")[1])
    assert [(each["bytes"], each["body"]) for each in sent] == [(42, None), (0, "")]
    assert [(row["bytes"], row["requests"]) for row in rows(replay)] == [(42, 2)]
    assert "tunnels: 1" in replay("ledger", "--grep", "x")[2]
    assert replay("verify")[0] == 0


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([replace(REQUEST, egress=2)], "is no egress"),
        ([replace(REQUEST, agent="other")], "is no egress"),
        ([replace(REQUEST, destination="a.b.evil")], "does not cover"),
        ([ev.HostChosen("Cloud", 6, "a.b.evil")], "does not cover"),
        ([ev.GrantsEnded(("Cloud",), "revoked"), REQUEST], "no approval is in force"),
        ([TUNNEL, ev.GrantsEnded(("Cloud",), "revoked"), ev.TunnelSent(7, 1)], "no approval"),
        ([ev.AttemptFinished(agent="Cloud", outcome="done"), TUNNEL], "is over"),
        ([ev.TunnelSent(6, 1)], "opened no tunnel"),
    ],
)
def test_verify_wants_an_authority_for_every_request(replay, events, words):
    Written().add(1, *OPENING, EGRESS, *events)
    [result] = json.loads(replay("verify", "--json")[1])
    assert (result["bad_seq"], words in result["problem"]) == (6 + len(events), True)
