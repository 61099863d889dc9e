"""Reports and an idle push at 10 and at 10,000 sessions, and what a required archive costs."""

import time
from functools import partial
from statistics import median

import anyio

from support.busy import write_log
from support.model import FakeModel
from support.postgres import PROGRAMS, Postgres
from support.session import live, turn
from support.user import SAYSO, User

from .archive import new_archive
from .harness import command, interleaved, judge, report


def _at_scale(folder, server):
    users = {size: User(folder / str(size)) for size in (10, 10_000)}
    for size, user in users.items():
        user.configure(archive={"dsn": new_archive(server)})
        for number in range(size):
            write_log(user.data / "sessions", f"{number:012x}", 20, workspace=user.project)
    time.sleep(2)  # A log that has only just changed is not indexed.
    for line in ("replay list", "replay ledger", "archive push"):
        runs = {size: partial(command, u, [SAYSO, *line.split()]) for size, u in users.items()}
        first = runs[10_000]().seconds
        few, many = (cost.seconds for cost in interleaved(runs, 7).values())
        report(
            f"{line}, 10,000 sessions", f"{many:.2f} s, {few:.2f} s for 10, {first:.1f} s at first"
        )
        judge("  growth", many / few, at_most=3)


async def _to_first_byte(user, cloud):
    """From the prompt to the request's arrival, in the later turns of one session."""
    waits = []
    async with live(user) as session:
        for _ in range(20):
            began = time.perf_counter()
            cloud.script = [
                lambda _, since=began: waits.append(time.perf_counter() - since) or "ok"
            ]
            await turn(session, order="primary")
            await anyio.sleep(0.05)
    return 1000 * median(waits[1:])


def _witness(user, server):
    dsn = new_archive(server)

    def measure(**settings):
        user.configure(agents={"local": cloud.agent(egress="cloud")}, **settings)
        return anyio.run(_to_first_byte, user, cloud)

    with FakeModel() as cloud:
        required = partial(measure, archive={"dsn": dsn, "required": True})
        without, witnessed = interleaved({"without": measure, "required": required}, 3).values()
        run = partial(command, user, [SAYSO, "run", "--primary", "hi"])

        def one_shot(**settings):
            user.configure(agents={"local": cloud.agent(egress="cloud")}, **settings)
            return run().seconds

        required = partial(one_shot, archive={"dsn": dsn, "required": True})
        bare, whole = interleaved({"without": one_shot, "required": required}, 5).values()
    report("prompt to first byte", f"{witnessed:.0f} ms with a witness, {without:.0f} ms without")
    report("a whole `run`", f"{whole:.2f} s with a witness, {bare:.2f} s without")


def run(user):
    with Postgres(PROGRAMS, user.home / "postgres") as server:
        _witness(user, server)
        _at_scale(user.home, server)
