"""Ten times the events, the sessions or the files, and a turn after ten times the history."""

import shutil
import time
from functools import partial
from statistics import median

import anyio

from sayso import events as ev
from support.busy import write_log
from support.model import FakeModel, call
from support.session import live, next_update
from support.user import SAYSO, User

from .harness import command, interleaved, judge, report


def _events(user, size):
    write_log(user.data / "sessions", "log", size)


def _sessions(user, size):
    first = write_log(user.data / "sessions", "0", 20)
    for number in range(1, size):
        shutil.copy(first, first.with_stem(str(number)))


def make_files(user, size):
    user.install("bwrap")
    for number in range(size):
        (folder := user.project / f"d{number // 1000}/d{number // 20}").mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"f{number}.py").write_text(f"value = {number}\n" * 20)


_WORK = (
    call("search", pattern="nowhere"),
    call("edit_file", path="d0/d0/f0.py", old="value = 0\n" * 20, new="value = 0\n" * 20 + "\n"),
    call("shell", command="touch new"),
)
_CASES = (
    ("events", _events, 100_000, (), ("replay verify last", "run --primary --session last hi")),
    ("sessions", _sessions, 10_000, (), ("run hi",)),
    ("files", make_files, 50_000, _WORK, ("run search-edit-shell",)),
)


def _compare(folder, model, what, make, size, steps, lines):
    users = [User(folder / f"{what}{each}") for each in (size // 10, size)]
    for user, each in zip(users, (size // 10, size), strict=True):
        user.configure(agents={"local": model.agent(context_tokens=16_000)})
        make(user, each)

    def measure(user, line):
        model.script = list(steps)
        return command(user, [SAYSO, *line.split()]).seconds

    for line in lines:
        few, many = interleaved({user: partial(measure, user, line) for user in users}, 3).values()
        report(f"{line}, {size:,} {what}", f"{many:.2f} s, and {few:.2f} s for a tenth")
        judge("  growth", many / few, at_most=10)


async def _turn_ms(user):
    async with live(user, resume="last") as session:
        with session.attach(ev.SurfaceInfo("tui")) as link:
            updates, times = link.updates(), []
            for _ in range(15):
                began = time.perf_counter()
                await link.send(ev.Prompt("hi", "primary"))
                end = await next_update(updates, ev.TurnFinished)
                assert end.outcome == "done", end.message
                times.append(1000 * (time.perf_counter() - began))
            await updates.aclose()
    return median(times)


def _history(user, model):
    model.routes["/props"] = {"default_generation_settings": {"n_ctx": 16_000}}
    user.configure(agents={"local": model.agent()})
    times = {}
    for size in (1_000, 10_000, 100_000):
        write_log(user.data / "sessions", str(size), size)
        times[size] = anyio.run(_turn_ms, user)
        report(f"a turn after {size:,} events", f"{times[size]:.1f} ms")
    judge("  growth over 100 times the history", times[100_000] / times[1_000], at_most=1.5)


def run(user):
    with FakeModel() as model:
        _history(user, model)
        for case in _CASES:
            _compare(user.home, model, *case)
