import pytest

from sayso.wire import acp, content
from sayso.wire.shapes import read


def update(**fields):
    return read({"sessionId": "s", "update": fields, "_meta": {}}, acp.SessionUpdate).update


def test_an_unknown_variant_keeps_its_name():
    assert update(sessionUpdate="mood", entries=[]) == content.UnknownUpdate("mood")


def test_what_is_new_in_a_tool_call_does_not_hide_the_rest():
    raw = {"type": "whatever", "value": None}
    parts = [{"type": "terminal"}, {"type": "diff", "path": "/a", "oldText": None, "newText": ""}]
    assert update(
        sessionUpdate="tool_call", toolCallId="1", kind="teleport", content=parts, rawInput=raw
    ) == content.ToolCallStart(
        "1",
        content=(content.UnknownContent("terminal"), content.DiffContent("/a", "")),
        raw_input=raw,
    )


def test_null_is_the_default():
    assert read({"cwd": "/", "mcpServers": None}, acp.NewSession) == acp.NewSession("/")
    assert read(None, acp.ListSessions) == acp.ListSessions()


def test_a_known_variant_must_still_be_well_formed():
    with pytest.raises(ValueError, match="optionId"):
        read({"outcome": {"outcome": "selected"}}, acp.Permission)
