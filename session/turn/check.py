"""The check: the command that decides whether a task is done, whatever an engine says."""

import math
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Final, Literal, TypeAlias

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ...core.check.denials import why_it_cannot_pass
from ...core.check.output import counts_in, has_traceable_failure
from ...core.check.suspects import TracedTest, rank, tracing_time
from ...core.consent import network_policy
from ...core.consent.egress import NetworkGrant
from ...core.consent.tool_policy import Ask, AskEgress, Deny
from ...core.text import one_line
from ...events import (
    Author,
    CheckFinished,
    ControlEnded,
    Denied,
    FaultTraced,
    FileChange,
    Progress,
    SaysoError,
    Warned,
)
from ...events.values import CHECK_CALL
from ...sandbox.layout import HAS_NAMESPACES
from ...sandbox.openings import Openings
from ...sandbox.shell import Network, Ran
from ...workspace.history.changes import with_new_words
from ...workspace.history.history import doing
from ...workspace.history.saving import Origin
from ..context import TurnContext
from ..egress.gate import Gate
from ..egress.traffic import Traffic
from ..private_reads import in_event
from .openings import AskedOpenings
from .writes import Writes

_CANNOT_RUN: Final = (126, 127)
"""The shell's codes for a command that is not executable, or not found."""
_BLIND: Final = "[It passes with what a cloud agent may not see, so no more is shown.]"
_Phase: TypeAlias = Literal["before", "after", "control"]


async def run_first_check(
    context: TurnContext, gate: Gate, given: str | None, *, traces: bool
) -> None:
    """If it `traces`, a failure also gives the turn its suspects."""
    if command := await _choose(context, gate, given):
        check = await (run := CheckRun(context, gate, command)).before(traces=traces)
        if check.exit_code in _CANNOT_RUN:
            raise SaysoError(f"The check cannot be run: {one_line(check.output, 300)}")
        if run.obstacles:
            raise SaysoError(why_it_cannot_pass(run.obstacles[0]))


class CheckRun:
    """One run of the check in the workspace, with all that it writes recorded."""

    def __init__(
        self,
        context: TurnContext,
        gate: Gate,
        command: str,
        busy_s: float = math.inf,
        idle_s: float = math.inf,
    ) -> None:
        self._context, self._turn, self._command = context, context.turn, command
        self._gate = gate
        self._stall_s = busy_s, idle_s
        self._writes: list[Writes] = []
        self._sees_all = not context.turn.leaves_machine
        """Whether it gets what a local command does. A run whose output can leave does not."""
        self.obstacles: Sequence[Denied] = ()
        """The denials for which the latest run failed."""

    @property
    def changes(self) -> Sequence[FileChange]:
        return [change for writes in self._writes for change in writes.changes]

    async def before(self, *, traces: bool) -> CheckFinished:
        self._context.workspace.history.findings.altered.clear()
        self._sees_all = True
        check = await self._run("before", "first_check", await self._network())
        is_failure = (
            traces
            and check.exit_code
            and not self.obstacles
            and await run_sync(has_traceable_failure, check.output)
        )
        # Before the check is logged, so that what both runs write counts as the first check's.
        is_watched = await self._context.workspace.shell.is_watched()  # Or nothing is taken back.
        traced = await self._trace(check) if is_failure and is_watched else None
        await self._logged(check)
        await self._context.journal.commit(*filter(None, [traced]))
        return check

    async def after(self) -> CheckFinished:
        return await self._logged(await self._run("after", "check", await self._network()))

    async def trial(self, phase: _Phase, told: str | None) -> CheckFinished:
        """Run the check for a caller that takes its writes back.

        With a text to be `told` in place of its output, it sees what its first run saw.
        """
        if told is None:
            return await self._logged(await self._run(phase, "control", await self._network()))
        self._sees_all = True
        with self._context.workspace.showing_history():
            check = await self._run(phase, "control", network=False)
        return await self._logged(replace(check, output=_BLIND if check.passed else told))

    async def _trace(self, failed: CheckFinished) -> FaultTraced:
        from .tracing import Probe

        context, began = self._context, anyio.current_time()
        workspace, shell = context.workspace, context.workspace.shell
        context.journal.bus.publish(Progress("Tracing the failing tests"))
        is_mounted = HAS_NAMESPACES and await shell.is_sandboxed()
        probe = Probe(workspace.tmp, Path("/tmp") if is_mounted else workspace.tmp)
        budget_s, tests = tracing_time(failed), list[TracedTest]()
        with closing(probe), suppress(OSError):
            path = shell.environ.get("PATH")
            await run_sync(probe.prepare, workspace.root, failed.output, budget_s, path)
            earlier = len(self.changes)
            try:
                await self._execute(probe.wrap(self._command), "first_check", False, budget_s)
            finally:
                await self._take_back(self.changes[earlier:])
            tests = await run_sync(list[TracedTest], probe.tests())
        context.suspects = await run_sync(rank, tests, failed.output)
        took_ms = round(1000 * (anyio.current_time() - began))
        return FaultTraced(len(tests), len(context.suspects.lines), took_ms)

    async def _take_back(self, changes: Sequence[FileChange]) -> None:
        """Undo a traced run's writes, since it may have been stopped before it had tidied up."""
        context, agent = self._context, self._turn.leg.agent
        if seen := [change for change in changes if change.author != "unknown"]:
            edit = context.journal.state.edits.find(self._turn.number, agent, applied=True)
            await context.workspace.mover.move(edit, "control", seen)
            await context.journal.commit(ControlEnded(agent, ()))

    async def _network(self) -> Network:
        context, turn = self._context, self._turn
        network = await self._gate.clear_check(
            turn, is_measured=await context.workspace.relays_commands()
        )
        return network is not None and (
            not network.hosts or Traffic(context, self._gate, [network]).serve
        )

    async def _logged(self, check: CheckFinished) -> CheckFinished:
        await self._context.live_config.heed_limits()
        seen = (
            []
            if self._turn.leaves_machine
            else await in_event(self._context.workspace, self._context.journal.state, check)
        )
        await self._context.journal.commit(check, *seen)
        return check

    async def _execute(
        self, command: str, author: Author, network: Network, timeout_s: float
    ) -> tuple[Ran, int]:
        """Run a command as the check. Returns how it ended, and the milliseconds that it took."""
        turn, workspace = self._turn, self._context.workspace
        openings = Openings()
        if self._sees_all:
            may_ask = command == self._command and not (turn.leaves_machine and turn.attempts)
            ask = self._ask if may_ask else None
            openings = AskedOpenings(self._context, ask, is_check=True)
        origin = Origin(turn.number, turn.leg.agent, CHECK_CALL)
        writes = Writes(self._context, origin, partial(self._gate.clear_call, turn))
        self._writes.append(writes)
        async with self._noting_outputs(writes), writes.of_program(author):
            with workspace.privacy.keeping_back(()):  # What was unticked is still the project's.
                ran = await workspace.shell.opened(openings).run(
                    command,
                    timeout_s,
                    network=network,
                    writes=writes,
                    stall_s=self._stall_s,
                    is_check=True,
                )
            return ran, round(1000 * (time.monotonic() - openings.started))

    @asynccontextmanager
    async def _noting_outputs(self, writes: Writes) -> AsyncGenerator[None]:
        """Tell the view of the files that the check has put words in, however its run ends."""
        workspace = self._context.workspace
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                find = partial(with_new_words, writes.changes, workspace.history.store)
                workspace.view.add_check_outputs(await doing("read what the check wrote", find))

    async def _ask(self, question: Ask | AskEgress) -> NetworkGrant | Deny | None:
        if isinstance(question, Ask):
            return await self._gate.clear_call(self._turn, question)
        return await self._gate.clear_network(self._turn, question)

    async def _run(self, phase: _Phase, author: Author, network: Network) -> CheckFinished:
        self._context.journal.bus.publish(Progress("Running the check"))
        timeout_s = self._context.config.settings.check_timeout_s
        ran, took_ms = await self._execute(self._command, author, network, timeout_s)
        self.obstacles = ran.causes
        output, counts = ran.output, await run_sync(counts_in, ran.output)
        if ran.exit_code is None and not ran.overrun:
            output += f"\n[The check was stopped after {timeout_s:g} s. See check_timeout_s.]"
        return CheckFinished(
            phase,
            ran.exit_code == 0,
            ran.exit_code,
            self._command,
            output,
            took_ms,
            ran.overrun,
            counts and counts.ran,
            counts and counts.failed,
        )


async def _choose(context: TurnContext, gate: Gate, given: str | None) -> str | None:
    turn = context.turn
    config, task, commit = context.config, turn.route.signals.task, context.journal.commit
    if not task or turn.mode == "plan":
        return None
    own = given or config.check_for(task)
    if not (command := own or config.suggested_check):
        return None
    is_sandboxed = await context.workspace.shell.is_sandboxed()
    trust = network_policy.trust(config.policy, is_own=bool(own), is_sandboxed=is_sandboxed)
    if trust == "warn":
        await commit(Warned("The check runs with no sandbox. `sayso doctor` says how to get one."))
    if trust != "ask":
        return command
    if await gate.clear_suggested_check(turn, command):
        return command
    await commit(Warned("The repository's check was not run, so nothing is verified."))
    return None
