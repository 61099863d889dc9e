import json

import msgspec
import pytest

from sayso.agent.parsing.calls import ToolCallParser
from sayso.agent.parsing.reply import Chunk, Reply
from sayso.core.routing.endings import Done
from sayso.events import Replied
from support.model import delta

SENTENCE = "I need to look at the file. "
PARAGRAPH = "".join(f"Step {n} is to think. " for n in range(60)) + "\n\n"
CHANNELS = {
    "text": lambda piece: delta(content=piece),
    "reasoning": lambda piece: delta(reasoning_content=piece),
    "arguments": lambda piece: delta(tool_calls=[{"function": {"arguments": piece}}]),
}


def stream(text, channel="text", size=70):
    reply = Reply("agent", ToolCallParser({}))
    for at in range(0, len(text), size):
        reply.add(msgspec.convert(CHANNELS[channel](text[at : at + size]), Chunk))
        if reply.is_over:
            break
    reply.close()
    return reply


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("part", [SENTENCE, PARAGRAPH, "x = 1\n", "!"], ids=lambda part: part[:9])
def test_a_loop_is_cut_early_and_kept_once(part, channel):
    reply = stream(f"Well:{part * (100_000 // len(part))}", channel)
    assert (reply.rambles, reply.calls) == (True, [])
    assert reply.size < 17_000
    assert reply.text + reply.reasoning == (
        "" if channel == "arguments" else f"Well:{part}".strip()
    )


@pytest.mark.parametrize("size", [1, 333, 100_000])
def test_a_sentence_is_cut_soonest_however_it_arrives(size):
    reply = stream(f"<think>{SENTENCE * 100}</think>4", size=size)
    assert (reply.rambles, reply.reasoning, reply.text) == (True, SENTENCE.strip(), "")


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"| {n} | It is the same. | yes |\n" for n in range(2_000)),
        "| It is the same. | yes |\n" * 200,
        "".join(f"def test_{n}():\n    assert works()\n\n" for n in range(1_000)),
        json.dumps([[0] * 50] * 50),
        f"```\n{SENTENCE * 200}\n```",
        f"<function=write_file><parameter=content>{SENTENCE * 200}</parameter></function>",
    ],
    ids=["table", "same rows", "tests", "zeros", "code block", "call"],
)
def test_honest_repetition_is_left_alone(text):
    assert not any(stream(text, channel).rambles for channel in ("text", "arguments"))


@pytest.mark.parametrize(("channel", "tag"), [("reasoning", ""), ("text", "<think>")])
def test_reasoning_has_a_cap(channel, tag):
    reply = stream(tag + " ".join(map(str, range(100_000))), channel, size=1_000)
    assert reply.rambles
    assert 200_000 < len(reply.reasoning) < 202_000


async def test_a_rambling_model_is_told_so_and_asked_again(play, model, host):
    assert await play(SENTENCE * 4_000, "It is 4.") == Done()
    assert [event.text for event in host.recorded(Replied)] == [SENTENCE.strip(), "It is 4."]
    assert "cut off" in model.chats[1]["messages"][-1]["content"]


async def test_the_third_ramble_in_a_row_is_stuck(play, model):
    ending = await play(*[SENTENCE * 200] * 4)
    assert (ending.cause, len(model.chats)) == ("stuck", 3)
