"""A session's memory does not grow with its log."""

import json

from sayso import events as ev
from sayso.core.state import conversation
from sayso.core.state.session import fold
from support.model import call
from support.session import live, of, turn
from support.written import LOCAL, ROUTE


async def test_a_12_mb_output_is_stored_cut_and_a_resumed_model_gets_less(user, model):
    user.configure(agents={"local": model.agent()})
    user.program("flood", "print('start' + 'x' * 12_000_000 + 'end')")
    model.script = [call("shell", command="flood")]
    async with live(user) as session:
        [result] = of((await turn(session, answer=True)).events, ev.ToolFinished)
    assert (result.output[:5], result.output[-4:]) == ("start", "end\n")
    assert "11,000,009 bytes cut" in result.output
    async with live(user, resume="last") as session:
        assert (await turn(session)).end.outcome == "done"
    assert len(json.dumps(model.chats[-1])) < 60_000


def test_the_state_of_100_000_events_holds_only_the_recent_turns(monkeypatch):
    monkeypatch.setattr(conversation, "MAX_KEPT_CHARS", 7_000)
    one_turn = (
        ROUTE,
        ev.TurnStarted("p" * 50),
        ev.AttemptStarted(LOCAL, False),
        ev.Replied("local", "r" * 50),
        ev.TurnFinished("done"),
    )
    state = fold(ev.Record(n + 1, "", n // 5 + 1, one_turn[n % 5]) for n in range(100_000))
    assert state.latest.number == 20_000
    assert 7 <= len(state.conversation.turns) <= 10
