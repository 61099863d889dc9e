from sayso.core.endings import Done
from sayso.events import Replied

SENTENCE = "I need to look at the file. "


async def test_a_rambling_model_is_told_so_and_asked_again(play, model, host):
    assert await play(SENTENCE * 4_000, "It is 4.") == Done()
    assert [event.text for event in host.recorded(Replied)] == [SENTENCE.strip(), "It is 4."]
    assert "cut off" in model.chats[1]["messages"][-1]["content"]


async def test_the_third_ramble_in_a_row_is_stuck(play, model):
    ending = await play(*[SENTENCE * 200] * 4)
    assert (ending.cause, len(model.chats)) == ("stuck", 3)
