"""A session for the person's own program, with a console that stands in for their terminal."""

from types import SimpleNamespace

from sayso import events as ev
from support.session import live, of, send, stored, turn


async def test_no_surface_can_add_a_turn_or_a_message(user):
    console = SimpleNamespace(kind="codex", arguments=("--cloud",), exit_code=None)
    async with live(user, interface=console) as session:
        said = await send(session, ev.Say(ev.Prompt("Before.")))
        await turn(session, "sayso codex", order="primary")
        again = await send(session, ev.Prompt("After."))
    assert ["its own terminal" in each.message for each in (said, again)] == [True, True]
    assert len(of(stored(), ev.RouteDecided)) == 1
