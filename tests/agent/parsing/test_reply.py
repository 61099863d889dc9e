import msgspec
import pytest

from sayso.agent.parsing.calls import Expectation, ToolCallParser
from sayso.agent.parsing.reply import Chunk, Reply
from sayso.core.text import remainder
from support.model import delta

CALL = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'


def assemble(*chunks):
    reply = Reply("agent", ToolCallParser({"f": {}}))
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
        ("let me see</think>The answer is 4.", "let me see", "The answer is 4."),
        ("let me see\n</think>\n\nfour", "let me see", "four"),
        ("[THINK]hm[/THINK]4</s>", "hm", "4"),
        ("<thinking>hm</thinking>4<|im_end|>\n<|im_start|>user\nThanks", "hm", "4"),
        ("<|START_THINKING|>hm<|END_THINKING|><|START_RESPONSE|>4<|END_RESPONSE|>", "hm", "4"),
        (
            "<|channel|>analysis<|message|>hm<|end|>"
            "<|start|>assistant<|channel|>final<|message|>4<|return|>",
            "hm",
            "4",
        ),
        (f"<think>\n{CALL}\n</think>4", CALL, "4"),
        (f"Maybe.\n{CALL}\nOr not.</think>4", f"Maybe.\n{CALL}\nOr not.", "4"),
        ("It ends at </think> or `<|im_end|>`.", "", "It ends at </think> or `<|im_end|>`."),
        ("```\n</think>\n```\n<s>old</s> New", "", "```\n</think>\n```\n<s>old</s> New"),
    ],
)
def test_think_tags_are_found_wherever_the_stream_splits(content, reasoning, text):
    for pieces in [content, *((content[:at], content[at:]) for at in range(len(content)))]:
        reply = assemble(*(delta(content=piece) for piece in pieces))
        assert (reply.reasoning, reply.text, reply.calls) == (reasoning, text, [])


@pytest.mark.parametrize(
    "content",
    [
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>commentary to=f"
        '<|message|>{"a": "</think><|im_end|>"}<|call|>',
        'hm</think>f(a="</think><|im_end|>")<|im_end|>',
    ],
)
def test_a_call_after_reasoning_keeps_the_tags_in_its_arguments(content):
    for pieces in (content, [content]):
        reply = assemble(*(delta(content=piece) for piece in pieces))
        assert (reply.reasoning, reply.text) == ("hm", "")
        assert [call.arguments for call in reply.calls] == ['{"a": "</think><|im_end|>"}']


def test_what_proves_to_be_reasoning_does_not_make_a_surface_repeat_the_answer():
    reply = Reply("agent", ToolCallParser({}))
    chunks = [msgspec.convert(delta(content=piece), Chunk) for piece in ("hm", "</think>", "4")]
    deltas = [shown for chunk in chunks for shown in reply.add(chunk)] + reply.close()
    streamed = "".join(shown.text for shown in deltas if not shown.reasoning)
    assert (streamed, remainder(streamed, reply.text)) == ("hm\n\n4", "")


@pytest.mark.parametrize(
    ("chunks", "is_over"),
    [
        ([delta(content=f"{CALL}\n<tool_response>")], True),
        ([delta(content=f"I will look.\n{CALL}\n<tool_response>")], True),
        ([delta(content=f"{CALL}\nIt")], True),
        ([delta(content="<tool_call>{,}</tool_call>\nIt")], True),
        ([delta(content="4<|im_end|>\nuser")], True),
        ([delta(content="4<|im_end|>\n")], False),
        ([delta(content=f"{CALL}\n")], False),
        ([delta(content=f"{CALL}\n<tool_")], False),
        ([delta("stop", content=f"{CALL}\nIt")], False),
        ([delta(tool_calls=[{"function": {"name": "f"}}]), delta(content=f"{CALL}\nIt")], False),
    ],
)
def test_a_reply_is_over_once_nothing_of_use_can_follow(chunks, is_over):
    reply = Reply("agent", ToolCallParser({}, Expectation(safe_tools=("f",))))
    for chunk in chunks:
        reply.add(msgspec.convert(chunk, Chunk))
    assert reply.is_over == is_over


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
