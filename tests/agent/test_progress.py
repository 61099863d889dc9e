import pytest

from sayso.agent.loop import MAX_STEPS
from sayso.core.routing.endings import Done
from support.model import call


def writes(count):
    return (call("write_file", path=f"{n}.txt", content="x") for n in range(count))


@pytest.mark.real
async def test_130_steps_that_each_write_a_new_file_are_done(play, host):
    assert await play(*writes(130), context_tokens=64_000) == Done()
    assert len([*host.root.glob("*.txt")]) == 130


async def test_a_call_whose_result_only_varies_is_no_progress(play, model, host):
    host.allow = True
    ending = await play(*[call("shell", command="echo x >> ticks; cat ticks")] * 100)
    assert (ending.cause, len(model.chats)) == ("stuck", 1 + MAX_STEPS)


async def test_a_limit_on_steps_is_the_users_setting(play, model):
    ending = await play(*writes(9), max_steps=5)
    assert (ending.cause, "max_steps" in ending.reason, len(model.chats)) == ("timed_out", True, 5)
