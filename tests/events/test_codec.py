import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import events as ev
from sayso.events.codec import EVENT_TYPES, GENESIS, Row, content_fields, decode, encode

# The only strings that may stand outside the content: names and ids, never free text.
NAMES = {
    "recording",
    "session",
    "parent",
    "offered_to",
    "task",
    "version",
    "surface",
    "client",
    "agent",
    "agents",
    "previous",
    "host",
    "queued",
    "model",
    "adviser",
    "destination",
    "hosts",
    "request",
    "call",
}


def row_of(event):
    return encode(event, seq=1, at="now", turn=0, previous=GENESIS)


@given(st.text(), st.lists(st.text()))
def test_any_text_comes_back_and_stays_out_of_the_body(output, files):
    event = ev.ToolFinished("c", "ok", output, tuple(files))
    row = row_of(event)
    assert decode(row).event == event
    assert row.body == '{"call":"c","status":"ok"}'


def test_an_event_reads_without_its_content():
    record = decode(row_of(ev.Replied("local", "secret"))._replace(salt=None, content=None))
    assert (record.event, record.erased) == (ev.Replied("local"), True)


def test_equal_content_has_different_digests():
    assert row_of(ev.TurnStarted("yes")).digest != row_of(ev.TurnStarted("yes")).digest


def test_an_unknown_type_is_kept_raw():
    record = decode(Row(1, "now", 0, "from_later", '{"a":1}', None, "", None, None))
    assert record.event == ev.Unknown("from_later", {"a": 1})


@pytest.mark.parametrize("cls", EVENT_TYPES.values())
def test_free_text_is_content_and_no_field_hides_a_column(cls):
    for field in msgspec.inspect.type_info(cls).fields:
        assert field.name not in Row._fields
        if field.name in content_fields(cls):
            assert not field.required
        elif not isinstance(field.type, msgspec.inspect.StructType) and "StructType" not in repr(
            field.type
        ):
            assert "StrType" not in repr(field.type) or field.name in NAMES
