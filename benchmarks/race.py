"""From an answer on one surface to the question's withdrawal on the others."""

import os
import time
from contextlib import aclosing
from statistics import quantiles

import anyio
from anyio import to_thread

from sayso import events as ev
from sayso.config import find_home
from sayso.session.attach.ends import attach
from sayso.surfaces.share import connect
from support.session import next_update, script
from support.telegram import FakeTelegram

from .harness import report

ROUNDS = 300


async def _race(user, telegram):
    delays = {"in the process": [], "over the socket": [], "Telegram's card": []}

    async def withdrawn(name, wait, *arguments):
        await wait(*arguments)
        delays[name].append(1000 * (time.perf_counter() - began))

    home = find_home()
    async with (
        connect(home, user.project, ev.SurfaceInfo("tui")) as owner,
        attach(home, owner.session, ev.SurfaceInfo("acp")) as watcher,
        attach(home, owner.session, ev.SurfaceInfo("tui")) as answerer,
        aclosing(owner.updates()) as near,
        aclosing(watcher.updates()) as far,
        aclosing(answerer.updates()) as own,
    ):
        for _ in range(ROUNDS):
            await owner.send(ev.Prompt("go"))
            for updates in (near, far, own):
                question = await next_update(updates, ev.Question)
            card = await to_thread.run_sync(telegram.next_card)
            async with anyio.create_task_group() as tasks:
                for name, updates in {"in the process": near, "over the socket": far}.items():
                    tasks.start_soon(withdrawn, name, next_update, updates, ev.PermissionDenied)
                wait = to_thread.run_sync
                tasks.start_soon(withdrawn, "Telegram's card", wait, telegram.wait_closed, card)
                began = time.perf_counter()
                await answerer.send(ev.Answer(question.request.request, False))
            await next_update(near, ev.TurnFinished)
    return delays


def run(user):
    with FakeTelegram() as telegram:
        os.environ.update(telegram.env)
        agents = {"local": script("true", egress="cloud", consent="ask")}
        user.configure(agents=agents, telegram=telegram.settings())
        delays = anyio.run(_race, user, telegram)
    for name, found in delays.items():
        cuts = quantiles(found, n=100)
        report(name, f"p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")
