import json
from codecs import BOM_UTF8

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sayso import events as ev
from sayso.events.codec import EVENT_TYPES, GENESIS, decode, encode
from sayso.store import jsonl
from sayso.store.jsonl import LineEnvelope, from_line, to_line
from sayso.tools.replay.logs import open_log
from sayso.tools.replay.verify import verify

AWKWARD = 'a\x00\x1b[2J\r\n\x0b\x0c\x1c\x85\u2028\u2029\ufeff é😀 \\ "x" : { , }'
POLICY = ev.Policy(agents={}, primary="local", escalation="claude", implicit=True)
EVENTS = [
    ev.SessionStarted("abc123", "1", POLICY),
    ev.Replied("local", AWKWARD),
    ev.UsageReported("local", 1, 2, 1e-7),
    ev.StartedOver(),
]


@pytest.fixture
def rows():
    rows = []
    for seq, event in enumerate(EVENTS, 1):
        previous = rows[-1].hash if rows else GENESIS
        rows.append(encode(event, seq=seq, at="2025-01-01T00:00:00Z", turn=0, previous=previous))
    return rows


@pytest.fixture
def lines(rows):
    return [to_line(row).encode() for row in rows]


@pytest.fixture
def opened(user):
    def opened(data):
        (user.project / "copy.jsonl").write_bytes(data)
        return open_log(user.project / "copy.jsonl")

    return opened


@given(st.text())
@example(AWKWARD)
def test_any_text_survives_a_line(text):
    row = encode(ev.Replied(text, text), seq=1, at="now", turn=1, previous=GENESIS)
    assert from_line(to_line(row).encode()) == row
    assert decode(row).event.text == text


@pytest.mark.parametrize(
    "dress",
    [
        lambda lines: b"\n".join(lines),
        lambda lines: BOM_UTF8 + b"\r\n".join(lines) + b"\r\n",
        lambda lines: BOM_UTF8 + b"\n" + b"\n \t\r\n\n".join(lines) + b"\n\n",
        lambda lines: b"".join(b" %s \n" % msgspec.json.format(x, indent=0) for x in lines),
    ],
    ids=["plain", "bom and crlf", "blank lines", "spaced"],
)
def test_layout_changes_nothing(opened, rows, lines, dress):
    log = opened(dress(lines))
    assert (log.session, list(log.rows())) == ("abc123", rows)
    assert [record.event for record in log.records()] == EVENTS


@pytest.mark.parametrize(
    ("seq", "old", "new"),
    [
        (2, b'"agent":"local"', b'"agent":"other","agent":"local"'),
        (2, b'"agent":"local"', b'"agent":"local","agent":"local"'),
        (2, b'"agent":"local"', b'"\\u0061gent":"other","agent":"local"'),
        (2, b'"seq":2', b'"seq":9,"seq":2'),
        (2, b'"content":{', b'"content":{"text":"forged"},"content":{'),
        (2, b'"content":{', b'"content":{"text":"forged",'),
        (2, b'"agent":"local"', b'"agent":"local","text":"forged"'),
        (2, b'"turn":0', b'"turn":"0"'),
        (2, "é".encode(), b"\xe9"),
        (3, b"1e-7", b"0.0000001"),
        (4, b'"digest":null', b'"digest":""'),
        (4, b'"digest":null', b'"digest":null,"salt":null'),
        (4, b'"digest":null', b'"digest":null,"content":{}'),
        (4, b'"digest":null', b'"digest":null,"x":' + b"[" * 50_000),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_repeated_added_or_respelled_field_fails(opened, lines, seq, old, new):
    assert old in lines[seq - 1]
    lines[seq - 1] = lines[seq - 1].replace(old, new)
    assert verify(opened(b"\n".join(lines))).bad_seq == seq


def test_removing_any_field_fails(opened, lines):
    fields = msgspec.json.decode(lines[1], type=dict[str, msgspec.Raw])
    for gone in fields:
        line = msgspec.json.encode({name: raw for name, raw in fields.items() if name != gone})
        assert verify(opened(lines[0] + b"\n" + line)).bad_seq == 2, gone


@pytest.mark.parametrize("bad", [b'{"seq":2,"at":"20', b"[]", b"hello", b"\xff\xfe{\x00"])
def test_a_bad_line_is_named(opened, lines, bad):
    result = verify(opened(lines[0] + b"\n\n" + bad))
    assert (result.session, result.events, result.bad_seq) == ("abc123", 1, 2)
    assert "line 3 of" in result.problem


@pytest.mark.parametrize("data", [b"", BOM_UTF8, b"notes\n"])
def test_a_file_that_is_no_log_fails_under_its_own_name(opened, data):
    result = verify(opened(data))
    assert (result.session, result.bad_seq) == ("copy.jsonl", 1)


def test_a_line_has_a_limit(opened, lines, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 1000)
    result = verify(opened(lines[0] + b"\n" + b" " * 5000 + lines[1]))
    assert "line 2 of" in result.problem
    assert "longer than 1,000 bytes" in result.problem


def test_no_event_has_a_field_that_the_line_needs_for_itself():
    for cls in EVENT_TYPES.values():
        assert not set(cls.__struct_fields__) & set(LineEnvelope.__struct_fields__), cls


def test_the_commands_take_an_export(user, opened, lines):
    opened(b"\n".join(lines))
    assert user.json("replay", "show", "copy.jsonl") == list(map(json.loads, lines))
    assert user.run("replay", "verify", "copy.jsonl").stdout.startswith("abc123: ok, 4 events")
