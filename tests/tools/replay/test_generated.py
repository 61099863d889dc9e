"""Random sessions on the real runtime: replay must agree with what happened live."""

import random

import pytest

from sayso import events as ev
from sayso.config import find_home, load_config
from sayso.core.state.session import fold
from sayso.core.words.explanation import explain
from sayso.tools.replay.logs import select
from sayso.tools.replay.verify import verify
from sayso.tools.replay.whatif import compare
from support.session import live, next_update, script, send, turn

NAMES = ["local", "b", "c", "claude"]
ENDINGS = [
    "echo ok",
    "echo ok; echo x >> edited",
    "echo x >> edited; exit 2",
    "exit 2",
    "exit 3",
    "kill -9 $$",
]


def random_config(chance):
    def agent():
        made = script(chance.choice(ENDINGS), egress=chance.choice(["local", "cloud"]))
        missing = {"command": ["nosuch"]} if chance.random() < 0.15 else {}
        return made | {"consent": chance.choice(["ask", "standing"])} | missing

    rule = {
        "task": "t",
        "agent": chance.choice(NAMES),
        "escalation_chain": chance.sample(NAMES, 3),
        "on_crash": chance.choice(["next", "stop"]),
        "require_change": chance.random() < 0.3,
    }
    return {
        "agents": {name: agent() for name in NAMES},
        "escalation_agent": chance.choice(["b", "c", "nosuch"]),
        "sticky_escalation": chance.random() < 0.7,
        "rules": [rule],
        "router": {"escalate_keywords": ["hard"], "escalate_above_tokens": 20},
        "privacy": {"deny_agents": chance.sample(NAMES, chance.choice([0, 0, 1]))},
    }


async def interrupted_turn(session, command):
    with session.attach(ev.SurfaceInfo("acp"), history=True) as link:
        updates = link.updates()
        await next_update(updates, ev.CaughtUp)
        await link.send(ev.Prompt("stopped", task="t"))
        if isinstance(await next_update(updates, ev.Question | ev.TurnFinished), ev.Question):
            await link.send(command)
        await updates.aclose()
    await session.finished()


async def random_steps(session, chance):
    orders = [
        ev.Pin("escalation"),
        ev.Pin("primary"),
        ev.Pin(None),
        ev.Revoke(),
        ev.Reload(),
        ev.StartOver(),
    ]
    for _ in range(5):
        if chance.random() < 0.3:
            await send(session, chance.choice(orders))
        if chance.random() < 0.2:
            await interrupted_turn(session, chance.choice([ev.Cancel(), *orders[:4]]))
        await turn(
            session,
            chance.choice(["easy", "easy", "hard", "long " * 30]),
            answer=chance.choice([True, True, False, None]),
            order=chance.choice([None, None, None, "escalation"]),
            task=chance.choice([None, None, "t", "t", "other"]),
        )


@pytest.mark.real
@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(n, marks=pytest.mark.real) for n in range(5, 25))]
)
async def test_replay_agrees_with_the_live_session(user, seed):
    chance, home = random.Random(seed), find_home()
    user.configure(**random_config(chance))
    for resume in (None, "last"):
        async with live(user, resume=resume, local_only=chance.random() < 0.15) as session:
            await random_steps(session, chance)
    [log] = select(home.sessions, "last")

    assert fold(log.records()) == session.state
    assert verify(log).problem is None
    config = load_config(home.config, user.project)
    comparisons = list(compare(log.records(), lambda _: config))
    assert len(comparisons) == session.state.latest.number
    assert [each for each in comparisons if each.changed or each.unknown] == []
    assert {sentence.turn for sentence in explain(log.records())} == {c.turn for c in comparisons}
