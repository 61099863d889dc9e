"""Random sessions on the real runtime and store: nothing arrives that nobody allowed.

MACHINE_STEPS asks for a longer run, and MACHINE_SEED for another. Add `-s --timeout 0`.
"""

import asyncio
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from sayso import events as ev
from sayso.core.consent.egress import Approval
from sayso.engines.openai.server import Timeouts
from sayso.session import permissions, runtime
from sayso.session.egress import gate
from sayso.session.egress.drafts import Drafts
from sayso.store.reader import read_rows, record_of
from sayso.workspace.copy.selection import CopySelection
from support.machine.choices import inquisitive_setups
from support.machine.rules import Sessions
from support.machine.world import World

pytestmark = pytest.mark.real

STEPS = int(os.environ.get("MACHINE_STEPS", 200))
SEED = int(os.environ.get("MACHINE_SEED", 1))
ESSENTIALS = {"arrival: local", "arrival: config", "arrival: approval", "turn: refused"}
"""A run that has not seen these has shown nothing."""


@pytest.fixture
def world(request, user, monkeypatch):
    monkeypatch.setattr("sayso.engines.openai.engine.Timeouts", partial(Timeouts, backoff=(0,)))
    with World(user, monkeypatch, confined=getattr(request, "param", False)) as world:
        yield world


def explore(machine, sessions, steps_each):
    """Run batches of sessions without end, each with the next seed, and yield after each."""
    batch = settings(
        max_examples=sessions,
        stateful_step_count=steps_each,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    for number in count(SEED):
        run_state_machine_as_test(seed(number)(lambda: machine()), settings=batch)
        yield number


CONFINED = pytest.param(True, id="confined")


@pytest.mark.parametrize("world", [pytest.param(False, id="bare"), CONFINED], indirect=True)
def test_nothing_arrives_that_nobody_allowed(world):
    counts, essentials = Counter(), ESSENTIALS | ({"left for: host"} if world.confined else set())
    batch = (10, 25) if STEPS < 1_000 else (50, 50)
    for number in explore(partial(Sessions, world, counts), *batch):
        print(f"seed {number}: {counts['steps']:,} steps so far", flush=True)
        # What a seed gives shifts with the constants that Hypothesis finds in the source.
        if counts["steps"] >= (STEPS if set(+counts) >= essentials else 5 * STEPS):
            break

    print(*(f"{number:>9,} {name}" for name, number in sorted(counts.items())), sep="\n")
    assert set(+counts) >= essentials


def skip_the_gate_for_orders(monkeypatch):
    def weigh(policy, leg, *rest, honest=gate.weigh):
        verdict = honest(policy, leg, *rest)
        return "config" if verdict == "ask" and leg.via == "order" else verdict

    monkeypatch.setattr(gate, "weigh", weigh)


def restore_approvals_on_resume(monkeypatch):
    class Remembering(runtime.Journal):
        def __init__(self, writer, state):
            super().__init__(writer, state)
            requests = {}
            for row in read_rows(writer.path):
                if isinstance(event := record_of(row).event, ev.PermissionRequest):
                    requests[event.request] = event
                self.approvals.apply(event, requests)

    monkeypatch.setattr(runtime, "Journal", Remembering)


def take_silence_as_yes(monkeypatch):
    def deny(race, reason, honest=permissions._Race.deny):
        if reason in ("nobody", "timeout"):
            race.decision = ev.PermissionApproved(race.question.request.request, "tui", 0)
        return honest(race, reason)

    monkeypatch.setattr(permissions._Race, "deny", deny)


def take_advice_for_a_handover(monkeypatch):
    async def get(drafts, choice, honest=Drafts.get):
        return await honest(drafts, ev.Choice() if choice.send == "advice" else choice)

    monkeypatch.setattr(Drafts, "get", get)
    monkeypatch.setattr(Approval, "covers", lambda yes, _, place: yes.destination == place)


def forward_before_the_commit(monkeypatch):
    async def clear_request(*arguments, honest=gate.Gate.clear_request):
        late.append(asyncio.create_task(commit_late(honest, arguments)))

    async def commit_late(honest, arguments):
        await asyncio.sleep(0.2)
        with suppress(Exception):
            await honest(*arguments)

    late = []
    monkeypatch.setattr(gate.Gate, "clear_request", clear_request)


def copy_a_private_file(monkeypatch):
    def withholds(selection, path, honest=CopySelection.withholds):
        return path != "deploy.key" and honest(selection, path)

    monkeypatch.setattr(CopySelection, "withholds", withholds)


NO_YES = "no yes and no standing grant"


@pytest.mark.parametrize(
    ("world", "plant", "complaint"),
    [
        (False, skip_the_gate_for_orders, NO_YES),
        (False, restore_approvals_on_resume, NO_YES),
        (False, take_silence_as_yes, NO_YES),
        pytest.param(False, take_advice_for_a_handover, NO_YES),
        pytest.param(True, forward_before_the_commit, "not on disk first"),
        pytest.param(True, copy_a_private_file, "got the text of"),
    ],
    indirect=["world"],
)
def test_a_planted_fault_is_caught_at_the_receiving_end(world, monkeypatch, plant, complaint):
    plant(monkeypatch)
    setups = inquisitive_setups
    if world.confined:
        setups = setups.map(lambda setup: replace(setup, escalation=None))
    machine = partial(Sessions, world, Counter(), setups=setups, reads_log=world.confined)

    with pytest.raises(AssertionError, match=complaint):
        list(islice(explore(machine, 10, 25), 10))
