"""Hostile replies for the parser of tool calls in text."""

import json
import sys
from itertools import count, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.agent.parsing.calls import ToolCallParser
from support.calls import split
from support.fuzzing import depths_near_the_limit
from support.mutation import (
    SCALE,
    dumps,
    encoded,
    fuzzer,
    mutated,
    nested,
)

pytestmark = pytest.mark.timeout(90 * SCALE)


TOOLS = {"f": {"properties": {"a": {"type": "string"}, "n": {"type": "integer"}}}}
CALL = {"name": "f", "arguments": {"a": "é", "n": 1}}
XML = "<function=f>\n<parameter=n>\n{}\n</parameter>\n</function>"
PIECES = [
    *("<tool_call>", "</tool_call>", "<function=f>", "</function>", "<parameter=a>"),
    *("</parameter>", "<tool_", "<", "```", "```json\n", "```xml\n", "~~~", "{", "[", "]", '"'),
    *("\n", "\r\n", " ", "    ", "\x1c", "\u2028", "\0", "Look.", "e.g.", "so"),
    *("[TOOL_CALLS]", "[ARGS]", "f", "f(", ")", "'", "}", "<|x|>", "Action:", "to=", "<escape>"),
    *("<arg_key>a</arg_key>", "<arg_value>", "</arg_value>", "<tool_response>", "I will look:"),
    *(dumps(CALL), f"<tool_call>{dumps(CALL)}</tool_call>", XML.format(1)),
]
written = mutated(CALL).map(lambda call: encoded(call).decode())
replies = st.lists(
    st.sampled_from(PIECES)
    | st.text(max_size=3)
    | st.builds(str.format, st.sampled_from(["{}", "<tool_call>{}</tool_call>", XML]), written),
    max_size=8,
).map("".join)


def sift(pieces):
    parser = ToolCallParser(TOOLS)
    return "".join(map(parser.feed, pieces)) + parser.close(), parser.calls


@pytest.mark.real
@fuzzer(60)
@given(replies, st.lists(st.integers(0, 300), max_size=4))
def test_a_reply_reads_the_same_wherever_it_is_cut(text, cuts):
    prose, calls = whole = split(text, TOOLS)
    assert sift(text[a:b] for a, b in pairwise([0, *sorted(cuts), None])) == whole
    assert sift([*text[:300], text[300:]]) == whole
    assert calls or prose == text
    json.dumps(whole, ensure_ascii=False).encode()  # It can be logged.


@pytest.mark.parametrize("form", [XML, '<tool_call>{{"name": "f", "arguments": {}}}'])
def test_no_depth_of_arguments_raises(form):
    for depth in depths_near_the_limit():
        _, [call] = split(form.format(nested(depth).text), TOOLS)
        assert call.name == "f"


def steps(function, *arguments):
    """How many calls a function makes, which unlike its time is the same on every machine."""
    counter = count()
    sys.setprofile(lambda *_: next(counter))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return next(counter)


def test_broken_calls_do_not_each_read_the_rest_of_the_reply():
    broken = "<function=f><parameter=a></tool_call>\n"
    rest = "<parameter=a></parameter>" * 500
    assert steps(split, broken * 100 + rest, TOOLS) < 2 * steps(split, broken + rest, TOOLS)


@pytest.mark.parametrize("part", ["<|x|>", "[", '{"name": 1}\n', "a.<", "```\n", " ", "<f><a>"])
def test_twice_the_text_takes_about_twice_the_work(part):
    def work(size):
        return steps(sift, [part * (100 // len(part))] * size)

    assert work(20) < 2.5 * work(10)


def test_a_long_call_is_not_read_again_with_every_piece():
    pieces = ["f(", *["[1, 2, 3, 4, 5, 6, 7, 8], "] * 800]
    assert steps(sift, pieces) < 50 * steps(split, "".join(pieces), TOOLS)
