"""The session's side of one attempt: what an engine reports to, and asks of."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    aclosing,
    nullcontext,
)
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias
from urllib.parse import urlsplit

import anyio
from anyio import to_thread
from msgspec import Struct
from msgspec.structs import replace

from ...agent.host import Editor, OpenCall, Servers, Web
from ...core.consent import grants
from ...core.consent.egress import Grant, NetworkGrant
from ...core.consent.hooks import HookAnswer
from ...core.consent.tool_policy import Ask, AskEgress, CallFacts, Deny, ToolCall
from ...core.handoff.brief import Excerpt
from ...core.hosts import Address
from ...core.routing.endings import Declined, Ending, Failed
from ...core.text import describe
from ...engines.base import Worker
from ...events import (
    CheckFinished,
    Delta,
    EgressContinued,
    Entry,
    Event,
    FileChange,
    Mode,
    Progress,
    ThreadOpened,
    ToolFinished,
    ToolOutput,
    Tried,
    UsageReported,
    Used,
)
from ...privacy.redactor import from_a_program
from ...relay.policy import Outgoing
from ...sandbox.confinement import Confinement
from ...sandbox.layout import MountedCopy, ViewMounts
from ...sandbox.shell import Network, Shell
from ...sandbox.supervisor import Recorded
from ...workspace.history.changes import net
from ...workspace.history.writes import Observer
from ..context import TurnContext
from ..editor import Buffers
from ..egress.drafts import Draft
from ..egress.gate import Gate
from ..egress.traffic import Traffic
from ..egress.web import WebFetcher
from ..hooks import Hooks
from ..inbox import Inbox
from ..private_reads import in_event, in_text
from ..recipes import Recipes
from .asks import ProgramAsks
from .clock import AttemptClock
from .copy import AgentFiles
from .judge import Judge
from .openings import AskedOpenings
from .relayed import temporary_folder, with_relay
from .tool_calls import ToolCalls, facts_of_turn
from .writes import AttemptWrites

if TYPE_CHECKING:
    from .sync import InStep

_MAX_OBJECTIONS: Final = 3
"""How often in one attempt a hook can send the model back to work."""
_WITHOUT_EDITS: Final = "[It ran without your edits, which wait for the user's review.]"


class Gauge(NamedTuple):
    """The estimated tokens in an agent's latest request, and its window."""

    tokens: int
    window: int | None
    parts: Callable[[], Mapping[str, int]]
    """The tokens of each kind of content, which are counted only on demand."""


Gauges: TypeAlias = dict[str, Gauge]


class AttemptInputs(Struct, frozen=True):
    """What reaches an attempt from outside its turn, and the gauges that outlast it."""

    inbox: Inbox
    buffers: Buffers
    recipes: Recipes
    hooks: Hooks
    gauges: Gauges
    warming: dict[str, anyio.Event] = {}
    """For an agent that is reading the conversation ahead of its turn, the end of that."""


class AttemptHost:
    """Fills every role of `agent.host` for one attempt, within its grant and its time."""

    def __init__(
        self,
        context: TurnContext,
        gate: Gate,
        inputs: AttemptInputs,
        grant: Grant,
        draft: Draft,
        judge: Judge,
    ) -> None:
        run_plan, redactor = draft.run_plan, draft.redactor
        self.agent, self.off_machine = grant.agent, grant.off_machine
        self.root, self.shell = context.workspace.root, context.workspace.shell
        self.masks = context.workspace.masks
        self.view = context.workspace.view if grant.off_machine else None
        self._agent_files = AgentFiles(context, gate)
        self.scratch = context.workspace.folder
        self.servers: Servers = inputs.recipes
        self.web: Web = WebFetcher(context, gate, self.ask)
        self.mode: Mode = context.turn.mode
        self.editor: Editor | None = inputs.buffers if inputs.buffers.seat else None
        self.check_retries = context.config.settings.check_retries
        self.confinement: Confinement | None = None
        self.misses: list[Tried] = []
        self.network_grants = [grant.network] if grant.network and run_plan.requirements else []
        self._context, self._journal, self._turn = context, context.journal, context.turn
        self._gate, self._inputs = gate, inputs
        self._grant, self._run_plan, self._redactor = grant, run_plan, redactor
        self._engine, self._judge, self._calls = draft.engine, judge, ToolCalls(self)
        self.writes = AttemptWrites(context, inputs.buffers, self.ask)
        self._clock, self._asking = AttemptClock(), anyio.Lock()
        self._files = set(grant.handoff.files)
        self._in_step: InStep | None = None
        self._objections = 0
        self._has_sent = False

    async def timed(self, work: Callable[[], Awaitable[Ending]]) -> Ending:
        """Do the attempt's work within its time, and with whatever goes wrong as its ending."""
        timeout_s = self._context.config.settings.agents[self.agent].timeout_s
        self._clock.scope.deadline = anyio.current_time() + (timeout_s or math.inf)
        with self._clock.scope:
            try:
                ending = await work()
                if self._clock.stopped_by:
                    return Failed(self._clock.stopped_by)
                if isinstance(ending, Failed) and (advice := await self._engine.outdated()):
                    return replace(ending, message=f"{advice}\n{ending.message}")
                return ending
            except Exception as error:
                return Failed(describe(error))
        if self._clock.stopped_by:
            return Failed(self._clock.stopped_by)
        return Declined("timed_out", f"It took longer than its timeout_s of {timeout_s:g}.")

    async def apply_patch(self, shown: Sequence[Excerpt]) -> bool:
        """Apply the patch in the turn's advice. False if the advice holds none."""
        from ...agent.consult import apply_patch

        async with aclosing(self._calls):
            return await apply_patch(self.agent, self._grant.handoff.brief, shown, self)

    async def run_try(self, worker: Worker) -> Ending:
        engine = self._engine
        if warming := self._inputs.warming.get(self.agent):
            with self.clock_stopped():  # A second request would go to another slot, and start over.
                await warming.wait()
        if self.off_machine and not engine.is_adviser:
            await self.shell.stop_outdated_jobs()  # One could run its code on private files.
        self._agent_files = files = AgentFiles(self._context, self._gate)
        if self._run_plan.exposure.copy:
            from .sync import InStep

            self.show(Progress("Copying the workspace"))
            self._in_step = InStep(self._context, self._gate, engine.traits, self._clock)
            with self.clock_stopped():
                self.root = await files.make_copy(
                    is_confined=self._run_plan.requirements is not None
                )
            self.show(Progress(f"Waiting for {self.agent}"))
        # What changes in a copy is found when the engine is gone, and an adviser has no workspace.
        self.writes.is_in_place = not (files.copy or self._turn.leg.via == "consult")
        ending = refusal = None
        try:
            async with aclosing(files), aclosing(self._calls), AsyncExitStack() as stack:
                if engine.is_adviser:
                    self.root = temporary_folder(stack)
                if self._run_plan.requirements:
                    self.confinement = await self._confined(stack)
                if self._in_step:
                    with self.clock_stopped():
                        await self._in_step.start()
                ending = await worker.try_once()
        finally:
            if self._in_step:
                with self.clock_stopped():
                    refusal = await self._in_step.finish(None if self._clock.stopped_by else ending)
        assert ending
        return refusal or ending

    async def _confined(self, stack: AsyncExitStack) -> Confinement:
        files, engine = self._agent_files, self._engine
        copy = MountedCopy(self.root, is_apart=True) if engine.is_adviser else files.copy
        view_mounts = None
        if self.off_machine:
            view_mounts = files.view_mounts() if files.copy else ViewMounts(copy)
        may_ask = files.copy and (engine.traits.is_live or (self.view and self.view.only))
        asks = ProgramAsks(self._context.workspace, self.begin, self.check) if may_ask else None
        assert self._run_plan.requirements
        apart = Confinement(self.shell, self._run_plan.requirements, view_mounts, copy, None)
        confinement = replace(apart, starts=asks)
        if not self._run_plan.is_relayed:
            return confinement
        return await with_relay(confinement, self._traffic(), asks, stack)

    @property
    def copy(self) -> Path | None:
        return self._agent_files.copy.folder if self._agent_files.copy else None

    @property
    def changes(self) -> Sequence[FileChange]:
        return net(self._turn.attempts[-1].changes)

    def command_shell(
        self, call: OpenCall, notes: list[str]
    ) -> AbstractAsyncContextManager[tuple[Shell, Recorded | None]]:
        if self.off_machine:
            return self._agent_files.command_shell(call.access, call.writes, notes)
        return nullcontext((self.shell.opened(AskedOpenings(self._context, self.ask)), call.writes))

    def _traffic(self) -> Traffic:
        in_step = self._in_step if self._engine.traits.is_live else None
        about = self._context, self._gate, self.network_grants
        return Traffic(
            *about, self._clock.stop, self.clock_stopped, in_step and in_step.before_request
        )

    def show(self, update: Delta | Progress | ToolOutput) -> None:
        self._journal.bus.publish(update)

    def report_window(
        self, tokens: int, window: int | None, parts: Callable[[], Mapping[str, int]]
    ) -> None:
        if self._turn.leg.via != "consult":
            self._inputs.gauges[self.agent] = Gauge(tokens, window, parts)

    def history_as_sent(self) -> tuple[Entry, ...] | None:
        if self.off_machine or self._context.workspace.privacy.bars_any:
            return None  # Only the brief's history has been cleared of what is withheld.
        return self._journal.state.conversation.as_sent_to(self.agent)

    async def steering_messages(self) -> Sequence[str]:
        """What the person typed meanwhile. None joins a previewed request, or a yes for once."""
        attempt = self._turn.attempts[-1]
        if not self.off_machine or (self._has_sent and not self._turn.is_once):
            await self._inputs.inbox.steer(attempt)
        texts = [steer.text for steer in attempt.steers]
        return [*map(self._redactor.text, texts)] if self._redactor else texts

    async def record(self, *events: Event) -> None:
        stamped = (
            replace(event, basis=self._grant.handoff.brief.basis)
            if isinstance(event, ThreadOpened)
            else event
            for event in events
        )
        await self._journal.commit(*stamped, *await self._consequences(events))

    async def showing(self, text: str, file: str) -> None:
        if read := await in_text(self._context.workspace, self._journal.state, text, [file]):
            await self._journal.commit(*read)

    async def cost_unknown(self) -> None:
        policy, state = self._context.config.policy, self._journal.state
        if self.off_machine:
            await self._journal.commit(*grants.on_cost(policy, state, math.inf))

    async def _consequences(self, events: Sequence[Event]) -> list[Event]:
        policy, state = self._context.config.policy, self._journal.state
        if not self.off_machine:
            workspace = self._context.workspace
            return [e for each in events for e in await in_event(workspace, state, each)]
        if any(isinstance(event, ToolFinished) for event in events):
            await self._learn_secrets()
        cost = sum(e.cost_usd or 0 for e in events if isinstance(e, UsageReported))
        return grants.on_cost(policy, state, cost) if cost else []

    async def _learn_secrets(self) -> None:
        """Read the private files again: one may be a moment older than a result quoting it."""
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(partial(self._context.workspace.secrets.refresh, history=True))

    async def check(self) -> CheckFinished | None:
        if self.off_machine and self._context.has_opened:
            return None  # Its output could tell of what this engine may not see.
        in_step = self._in_step if self._turn.check else None
        with self.clock_stopped():
            async with in_step.for_check() if in_step else nullcontext():
                check = await self._judge.check(afresh=True)
        if check and in_step and not in_step.merges:
            check = replace(check, output=f"{check.output}\n{_WITHOUT_EDITS}")
        if check is None or self._redactor is None:
            return check
        await self._learn_secrets()
        await to_thread.run_sync(self._context.workspace.look_at_view)
        return await to_thread.run_sync(self._redactor.check, check)

    def redact(self, used: Used) -> Used:
        return self._redactor.used(used) if self._redactor else used

    async def begin(self, call: ToolCall) -> OpenCall:
        return await self._calls.begin(call)

    async def situation(self, *, may_run: bool) -> CallFacts:
        facts = await facts_of_turn(self._context, may_run=may_run)
        return replace(
            facts,
            off_machine=self.off_machine,
            is_adviser=self._turn.leg.via == "consult",
            is_confined=self._run_plan.is_relayed,
        )

    async def hooked(
        self, call: ToolCall, call_id: str, path: str | None, output: str | None = None
    ) -> HookAnswer:
        with self.clock_stopped():
            answer = await self._inputs.hooks.on_tool(call, call_id, path, output)
        return replace(answer, said=await self._for_model(answer.said))

    async def objection(self) -> str:
        attempt, hooks = self._turn.attempts[-1], self._inputs.hooks
        with self.clock_stopped():
            answer = await hooks.on_end(attempt.reply, is_repeat=bool(self._objections))
        self._context.hooked_end = attempt
        self._objections += answer.outcome == "denied"
        goes_on = answer.outcome == "denied" and self._objections <= _MAX_OBJECTIONS
        return await self._for_model(answer.said) if goes_on else ""

    async def _for_model(self, said: str) -> str:
        """A hook's words, once private text in them is withheld, or logged as read."""
        if not said:
            return ""
        said = from_a_program(said)
        if self._redactor:
            await self._learn_secrets()
            return self._redactor.prompt(said)
        read = await in_text(self._context.workspace, self._journal.state, said, ())
        await self._journal.commit(*read)
        return said

    async def ask(self, question: Ask | AskEgress) -> NetworkGrant | Deny | None:
        gate = self._gate
        async with self._asking:
            with self.clock_stopped():
                if isinstance(question, Ask):
                    answer = await gate.clear_call(self._turn, question)
                    if question.opens and answer is None:
                        await self._agent_files.widen(question.opens)
                else:
                    answer = await gate.clear_network(self._turn, question)
        if isinstance(answer, Deny) and self._redactor:  # A note can quote anything.
            return replace(answer, reason=self._redactor.prompt(answer.reason))
        return answer

    async def network(self) -> Network:
        return self._traffic().serve if await self._context.workspace.relays_commands() else True

    async def declare_egress(self, size: int, files: Sequence[str] = ()) -> None:
        new, is_measured = set(files) - self._files, self._grant.network is not None
        if self.off_machine and (new or not is_measured):
            self._files |= new
            more = EgressContinued(self.agent, 0 if is_measured else size, tuple(files), len(new))
            await self._gate.confirm(self._turn, None, more)

    async def record_request(self, url: str, body: bytes, files: Sequence[str]) -> None:
        if not self.off_machine:
            return self._gate.require_allowed(self._turn)
        assert self._grant.network, "sayso's own loop is always measured"
        self._has_sent = True
        await self.declare_egress(0, files)
        request = Outgoing(str(Address.of(url)), "POST", urlsplit(url).path, body)
        return await self._gate.clear_request(self._turn, self._grant.network, request)

    def record_edits(self) -> AbstractAsyncContextManager[object]:
        return self.writes.of_engine()

    def watch_program(self, *, asks_first: bool) -> AbstractAsyncContextManager[Observer | None]:
        return self.writes.of_program(asks_first=asks_first)

    def clock_stopped(self) -> AbstractContextManager[None]:
        """Pause the attempt's timeout, for the time that a person or the check takes."""
        return self._clock.paused()
