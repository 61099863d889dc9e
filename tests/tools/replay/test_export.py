import json
import re
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sayso import events as ev
from sayso.tools.replay.document import Chapter, ExportedSession, markdown_text, read_document
from sayso.tools.replay.html import html_page, races, walk
from sayso.tools.replay.logs import select
from sayso.tools.replay.verify import Verification
from support.story import eventful_log

pytestmark = pytest.mark.real

PROMPT = "héllo <script>x()</script>\n```\n![a](http://x.test/a) \x1b[2J\u202e"


@pytest.fixture
async def log(user, cloud):
    path = await eventful_log(user, cloud, PROMPT, "<b>Rounded</b>")
    return select(path.parent, path.stem)[0]


def document_of(*events, name="s"):
    records = [ev.Record(n, "2030-01-01T00:00:00Z", 1, e) for n, e in enumerate(events, 1)]
    return ExportedSession(name, True, Verification(name), records, [Chapter(1, records)], [], [])


def test_the_pictures_show_each_agent_and_each_surface(log):
    document = read_document(log)
    turn = document.turns[0]
    stops = walk(turn.route, turn.records)
    assert [(stop.agent, stop.place) for stop in stops] == [
        ("local", "local"),
        ("big", "local"),
        ("remote", "cloud"),
        ("spare", "local"),
    ]
    local, big, remote, spare = (" / ".join(mark.text for mark in stop.marks) for stop in stops)
    assert (local, spare) == ("tried / declined: check failed / rolled back", "")
    assert big.endswith("skipped: unreachable")
    assert re.fullmatch(
        "asked: yes on tui / tried / sent a .*B handoff, by approval / done", remote
    )

    [race] = races(document.records)
    lanes = {lane.surface: lane.mark for lane in race.lanes}
    assert lanes["tui"].text.startswith("won: Yes after")
    assert (lanes["acp"], lanes["telegram"].text) == (None, "late: No, ignored")


def test_the_page_links_only_to_its_own_events_and_keeps_text_as_text(log):
    document = read_document(log)
    page = html_page(document)
    targets = re.findall(r'id="(e\d+)"', page)
    assert targets == [f"e{record.seq}" for record in document.records]
    links = set(re.findall(r'(?:href|src)="([^"]*)"', page))
    assert {f"#e{s.seq}" for s in document.turns[0].story} <= links <= {f"#{t}" for t in targets}
    assert page.count("<script>") == 1
    assert "\\x1b[2J\\u202e" in page
    assert not {"\x1b", "\u202e"} & set(page)
    assert '<span class="added">+    return round(x, 2)' in page
    assert '<span class="badge">history, not in force' in page


def test_markdown_holds_the_prompt_reply_diff_story_and_ledger(log):
    text = markdown_text(read_document(log))
    fences = [token.content for token in MarkdownIt().parse(text) if token.type == "fence"]
    assert fences[0].startswith("héllo <script>x()</script>\n```\n![a]")
    assert "<b>Rounded</b>\n" in fences
    assert any("+    return round(x, 2)" in fence for fence in fences)
    assert "local declined, because the check failed" in text
    assert "allowed by an approval on tui" in text


PIECES = ["`", "```", "~~~", "\n", "\r", " ", "\\", "<b>", "![a](b)", "[a]: b", "<http://a.b>", "*"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_text_becomes_markup_in_markdown(text):
    def structure(text):
        events = ev.Replied(f"a{text}", f"a{text}"), ev.FilesChanged(text, None, diff=f"a{text}")
        html = MarkdownIt().render(markdown_text(document_of(*events, name=text)))
        return [tag for tag in re.findall(r"<(\w+)", html) if tag != "code"]

    assert structure(text) == structure("plain")


def test_huge_output_is_clipped_and_an_unknown_event_is_shown_raw():
    huge = "+x\n" * 300_000
    page = html_page(
        document_of(
            ev.ToolFinished("1", "ok", huge),
            ev.FilesChanged("local", None, diff=huge),
            ev.Unknown("from_<later>", {"depth": [1, None]}),
        )
    )
    assert page.count("bytes cut") == 2
    assert len(page) < len(huge)
    assert 'data-type="from_&lt;later&gt;"' in page
    assert "<dd>[1, null]</dd>" in page


@pytest.mark.parametrize("format", ["jsonl", "HTML", "Md"])
def test_no_content_leaves_out_all_free_text(user, log, format):
    command = "replay", "export", "last", "--format", format
    whole = user.run(*command, PYTHONIOENCODING="ascii")
    bare = user.run(*command, "--no-content")
    assert (whole.returncode, bare.returncode) == (0, 0)
    for text in ("héllo", "Rounded", "price.py", "round(x, 2)"):
        assert text in whole.stdout
        assert text not in bare.stdout
    assert str(user.project) not in bare.stdout
    assert "remote" in bare.stdout
    if format == "jsonl":
        lines = list(map(json.loads, bare.stdout.splitlines()))
        assert [line["hash"] for line in lines] == [row.hash for row in log.rows()]
        assert not any("salt" in line for line in lines)


def test_a_damaged_log_gives_what_verified_and_fails(user, log):
    bad = read_document(log).turns[1].records[0].seq
    path = user.data / "sessions" / f"{log.session}.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type='trigger'").fetchall():
            db.execute(f"DROP TRIGGER {name}")
        db.execute("UPDATE events SET turn = 9 WHERE seq = ?", [bad])
    result = user.run("replay", "export", "last", "--format", "html")
    assert result.returncode == 1
    assert f"Event {bad} " in result.stderr
    assert "Verification FAILED" in result.stdout
    assert f'id="e{bad - 1}"' in result.stdout
    assert "Anything else?" not in result.stdout
    assert "Verification FAILED" in markdown_text(read_document(log))
