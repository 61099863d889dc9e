"""Whatever surfaces do, in whatever order, a question has one decision and at most one effect."""

import random
from contextlib import aclosing

import anyio
import anyio.lowlevel
import pytest

from sayso import events as ev
from support.session import live, of, script, send, stored

DECISION = ev.PermissionApproved | ev.PermissionDenied


class Person:
    """Does one thing about a question, after letting other tasks take some steps."""

    def __init__(self, name, chance):
        self.name = name
        self.act = chance.choice(["yes", "no", "no", "abstain", "leave", "cancel", "offline"])
        self.joins_after = chance.choice([None, None, 0, 10, 100])
        self.acts_after = chance.choice([0, 1, 3, 10, 100])
        self.asked, self.told = [], []

    async def take_part(self, session, task_status):
        if self.joins_after is not None:
            task_status.started()
            await pause(self.joins_after)
        with session.attach(ev.SurfaceInfo(self.name), history=True) as link:
            if self.joins_after is None:
                task_status.started()
            async with aclosing(link.updates()) as updates:
                async for update in updates:
                    match update:
                        case ev.Question(request):
                            await pause(self.acts_after)
                            if self.act == "leave":
                                return
                            self.asked.append(request.request)
                            await link.send(self.command(request.request))
                        case ev.Record(event=event) if isinstance(event, DECISION):
                            self.told.append(event)
                        case ev.Record(turn=turn, event=ev.TurnFinished()) if turn == self.turn:
                            return

    def command(self, request):
        others = {"cancel": ev.Cancel(), "offline": ev.Presence(False)}
        return others.get(self.act, ev.Answer(request, {"yes": True, "no": False}.get(self.act)))


async def pause(steps):
    for _ in range(steps):
        await anyio.lowlevel.checkpoint()


async def play(session, chance, runs):
    """One turn with three people. Returns them, and how often the engine ran."""
    runs.write_text("")
    people = {name: Person(name, chance) for name in ("tui", "acp", "telegram")}
    async with anyio.create_task_group() as tasks:
        for person in people.values():
            person.turn = session.state.latest.number + 1 if session.state.latest else 1
            await tasks.start(person.take_part, session)
        await send(session, ev.Prompt("go"))
    await session.finished()
    await send(session, ev.Revoke())
    return people, len(runs.read_text())


@pytest.mark.real
@pytest.mark.parametrize("seed", range(4))
async def test_one_decision_and_one_execution_at_most(user, tmp_path, seed):
    """Four seeds, of 25 sessions of 10 turns, make 1,000 interleavings."""
    chance, runs, seen = random.Random(seed), tmp_path / "runs", set()
    user.configure(agents={"local": script(f"echo >> {runs}", egress="cloud", consent="ask")})
    for _ in range(25):
        async with live(user) as session:
            rounds = [await play(session, chance, runs) for _ in range(10)]
        events = stored(session.id)
        logged = (of(events, kind) for kind in (ev.PermissionRequest, DECISION, ev.TurnFinished))

        for (people, executions), request, decision, end in zip(rounds, *logged, strict=True):
            approved = isinstance(decision, ev.PermissionApproved)
            assert decision.request == request.request
            if decision.surface:
                assert people[decision.surface].act == ("yes" if approved else "no")
            assert executions == approved or (executions == 0 and end.outcome == "cancelled")
            assert all(person.told[-1] == decision for person in people.values() if person.asked)
            seen.add(end.outcome)
    assert seen == {"done", "declined", "refused", "cancelled"}
