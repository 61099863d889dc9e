import msgspec
import pytest

from sayso.agent.calls import ToolCallParser
from sayso.agent.reply import Chunk, Reply
from support.model import delta


def assemble(*chunks):
    reply = Reply("agent", ToolCallParser({}))
    for chunk in chunks:
        reply.add(msgspec.convert(chunk, Chunk))
    reply.close()
    return reply


@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("\n<think>a < b</think>\n\n  yes\nno", "a < b", "  yes\nno"),
        ("<think>never closed</thi", "never closed</thi", ""),
        ("Write <think>x</think> there", "", "Write <think>x</think> there"),
        ("<thin", "", "<thin"),
    ],
)
def test_think_tags_are_found_wherever_the_stream_splits(content, reasoning, text):
    for pieces in [content, *((content[:at], content[at:]) for at in range(len(content)))]:
        reply = assemble(*(delta(content=piece) for piece in pieces))
        assert (reply.reasoning, reply.text) == (reasoning, text)


def part(name, arguments, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    "parts",
    [
        [part("f", "", id="x"), part(None, "[1]"), part("f", "", id="x"), part(None, "[2]")],
        [part("f", "[", index=0), part("f", "[", index=1)]
        + [part(None, f"{i + 1}]", index=i) for i in (0, 1)],
        [part("f", "[", id="0"), part("f", "[", id="1")]
        + [part(None, f"{i + 1}]", id=str(i)) for i in (0, 1)],
        [part("f", "[1"), part("f", "]"), part("f", "[2]"), part("f", "")],
        [part("f", "[1", id="a"), part(None, "]", id="b"), part("f", "[2]", id="c")],
    ],
    ids=["same id", "mixed by index", "mixed by id", "name repeated", "id changes"],
)
def test_fragments_find_their_call(parts):
    assert [(c.name, c.arguments) for c in assemble(*parts).calls] == [("f", "[1]"), ("f", "[2]")]
