"""The one way of a tool call: resolved, logged, decided, asked about, metered and recorded."""

import os
import re
import secrets
import string
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Protocol

import anyio
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ...core.command_line import only_reads
from ...core.consent.egress import NetworkGrant
from ...core.consent.hooks import HookAnswer, ruling_of
from ...core.consent.tool_policy import (
    FILE_KINDS,
    SAID_NO,
    Access,
    Ask,
    AskEgress,
    CallFacts,
    Deny,
    ToolCall,
    access,
    decide,
)
from ...core.limits import forbidden, why_local_only
from ...core.text import clip
from ...events import GitOpened, ToolFinished, ToolStarted, ToolStatus, Warned
from ...privacy import MARK
from ...privacy.view import View
from ...sandbox.shell import Shell
from ...sandbox.supervisor import Recorded
from ...workspace.history.changes import text_diff
from ...workspace.paths import Place
from ..context import TurnContext
from .footprint import Footprint
from .writes import AttemptWrites


class CallingAttempt(Protocol):
    """What the calls need of the attempt that makes them."""

    agent: str
    root: Path
    shell: Shell
    view: View | None
    network_grants: list[NetworkGrant]
    """The hosts that the attempt's programs may reach now."""
    writes: AttemptWrites

    @property
    def copy(self) -> Path | None:
        """The folder of the copy that the engine's program works in, if there is one."""

    async def situation(self, *, may_run: bool) -> CallFacts: ...

    async def hooked(
        self, call: ToolCall, call_id: str, path: str | None, output: str | None = None
    ) -> HookAnswer:
        """The answer of the hooks before a call, or with its `output` of those after it."""
        ...

    async def record(self, *events: ToolStarted | ToolFinished | GitOpened | Warned) -> None: ...
    async def showing(self, text: str, file: str) -> None: ...

    async def ask(self, question: Ask | AskEgress) -> NetworkGrant | Deny | None: ...

    async def declare_egress(self, size: int, files: Sequence[str] = ()) -> None: ...


async def facts_of_turn(context: TurnContext, *, may_run: bool) -> CallFacts:
    """The facts that hold for any call. The slow sandbox probe is only for what `may_run`."""
    await context.live_config.heed_limits()
    policy, workspace = context.turn.route.policy, context.workspace
    must_measure = any(limits.require_measured for limits in policy.limits)
    return CallFacts(
        local_only=policy.local_only,
        policy_line=why_local_only(policy),
        unmeasured_is_forbidden=forbidden(policy, measured=False) if must_measure else "",
        is_sandboxed=may_run and await workspace.shell.is_sandboxed(),
        mode=context.turn.mode,
        relays_commands=may_run and await workspace.relays_commands(),
    )


class ToolCalls:
    """An attempt's calls that have begun and not finished."""

    def __init__(self, attempt: CallingAttempt) -> None:
        self.attempt = attempt
        self.open: set[LoggedCall] = set()

    async def begin(self, call: ToolCall) -> "LoggedCall":
        footprint = await self.resolve(call)
        logged = LoggedCall(self, call, footprint)
        names = (at.name for at in footprint.named if call.kind in FILE_KINDS)
        subject = call.subject or ", ".join(dict.fromkeys(names)) or call.text
        self.open.add(logged)
        await self.attempt.record(
            ToolStarted(
                self.attempt.agent, logged.id, call.kind, call.tool, subject, call.arguments
            )
        )
        return logged

    async def resolve(self, call: ToolCall) -> Footprint:
        shell, seen_at = self.attempt.shell, self.attempt.root

        def real(paths: Iterable[str]) -> tuple[str, ...]:
            """A file in the copy is judged as the one that it stands for."""
            inside = rf"^{re.escape(str(seen_at))}(?=/|$)"
            return tuple(re.sub(inside, lambda _: str(shell.root), path) for path in paths)

        call = replace(call, paths=real(call.paths), attached=real(call.attached))
        return await run_sync(Footprint, shell.root, shell.privacy, call)

    async def aclose(self) -> None:
        """Stop tracking the edits of calls that have no result. The engine must be gone."""
        with anyio.CancelScope(shield=True):
            while self.open:
                await self.open.pop().tracking.aclose()


class LoggedCall:
    """One call, from its `tool_started` to its `tool_finished`."""

    def __init__(self, calls: ToolCalls, call: ToolCall, footprint: Footprint) -> None:
        # Engines reuse their ids. Nine letters or digits is the one form that all servers accept.
        self.id = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
        self.sent = 0
        self.access: Access = "write"
        self.writes: Recorded | None = None
        self.grant: NetworkGrant | None = None
        self.tracking = AsyncExitStack()
        self._calls, self._attempt = calls, calls.attempt
        self._call, self._footprint = call, footprint
        self._is_allowed = False
        self._denial: Deny | None = None
        self._notes: list[str] = []
        """What hooks add to the result."""
        self._declared: set[str] = set()
        self._network_grants: list[NetworkGrant] = []

    @property
    def place(self) -> Place:
        return self._footprint.named[0]

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(sorted(self._footprint.files))

    async def revise(self, call: ToolCall) -> None:
        self._call, self._footprint = call, await self._calls.resolve(call)

    async def permit(self) -> Deny | None:
        self._is_allowed, self._denial = False, SAID_NO  # Should the question be withdrawn.
        call, footprint = self._call, self._footprint
        if footprint.problem and call.runner != "engine":
            call = replace(call, fault=footprint.problem)
        elif self._strays():
            call = replace(call, fault=f"your work is in {self._attempt.root}. Use the files there")
        facts = await self._facts()
        verdict = decide(call, facts)
        if not isinstance(verdict, Deny) and (denial := await self._put_to_hooks()):
            return denial
        match verdict:
            case Deny(warning=warning):
                if warning:
                    await self._attempt.record(Warned(warning))
                self._denial = verdict
                return verdict
            case Ask() | AskEgress():
                if isinstance(answer := await self._attempt.ask(verdict), Deny):
                    return answer
                if call.host:
                    self.grant = answer
                elif isinstance(answer, NetworkGrant):
                    self._network_grants.append(answer)
                    self._attempt.network_grants.append(answer)
            case _:
                pass
        self.access = access(verdict, facts)
        if self.access == "git":
            await self._attempt.record(GitOpened(self._attempt.agent, self.id))
        if call.runner == "engine":
            # It sends a result on at once, so only now is the log ahead of the bytes.
            await self._declare(footprint.size, footprint.files)
        await self._track()
        self._is_allowed, self._denial = True, None
        return None

    async def _put_to_hooks(self) -> Deny | None:
        self._notes = []
        for path in self._paths:
            answer = await self._attempt.hooked(self._call, self.id, path)
            self._notes += [answer.said] if answer.outcome == "passed" else []
            ruling = ruling_of(answer, self._call)
            decided = await self._attempt.ask(ruling) if isinstance(ruling, Ask) else ruling
            if isinstance(decided, Deny):
                return decided
        return None

    async def review(self, name: str, old: str, new: str) -> Deny | None:
        diff = await run_sync(text_diff, name, old, new)
        await self._attempt.showing(diff, name)  # A chat must not be given a private file's lines.
        await self.tracking.aclose()  # What the person saves as they read the diff is theirs.
        answer = await self._attempt.ask(Ask("edit", diff, f"It changes {name}."))
        if isinstance(answer, Deny):
            return answer
        await self._track()
        return None

    async def finish(self, status: ToolStatus, output: str = "", files: Iterable[str] = ()) -> str:
        # The call's files are still tracked, so an undo takes back a formatter's edit too.
        for path in self._paths if self._is_allowed and status == "ok" else ():
            after = await self._attempt.hooked(self._call, self.id, path, output)
            self._notes.append(after.said)
        if self._call.runner == "sayso":
            output = "\n".join([output, *filter(None, self._notes)])
        self._calls.open.discard(self)
        while self._network_grants:
            self._attempt.network_grants.remove(self._network_grants.pop())
        await self.tracking.aclose()
        if self._denial and status != "ok":
            status = self._denial.status
        shown, view = dict.fromkeys(files), self._attempt.view
        is_saved = (self._call.kind, self._call.runner, status) == ("edit", "sayso", "ok")
        if view and is_saved and not self._attempt.copy:
            inside = [at.name for at in self._footprint.named if at.zone != "outside"]
            await run_sync(view.add_made, inside)
        if self._call.runner == "engine":
            has_run = self._is_allowed or status == "ok"
            shown = sorted({*shown, *(self._footprint.files if has_run else ())})
            more = max(len(output.encode()) - self.sent, 0)
            if more or not self._declared.issuperset(shown):
                await self._declare(more, shown)
        await self._attempt.record(ToolFinished(self.id, status, clip(output), tuple(shown)))
        return output

    @property
    def _paths(self) -> Sequence[str | None]:
        """What to run the hooks for. A script knows of only one file in a call."""
        named = self._footprint.named if self._call.kind in FILE_KINDS else ()
        return [*dict.fromkeys(str(at.path) for at in named)] or [None]

    def _strays(self) -> bool:
        """Whether a program that no sandbox keeps in its copy names a file of the real folder."""
        attempt = self._attempt
        if not attempt.view or attempt.copy != attempt.root:
            return False
        paths = (Path(os.path.normpath(attempt.root / path)) for path in self._call.paths)
        pairs = zip(paths, self._footprint.named, strict=False)
        return any(at.zone != "outside" and not p.is_relative_to(attempt.root) for p, at in pairs)

    async def _facts(self) -> CallFacts:
        call, footprint = self._call, self._footprint
        is_own_file_tool = call.runner == "sayso" and call.kind in FILE_KINDS
        facts = await self._attempt.situation(may_run=not is_own_file_tool)
        off_machine, is_sandboxed = facts.off_machine, facts.is_sandboxed
        command = call.text if call.kind == "execute" and off_machine else ""
        exposed = ()
        # sayso's own search skips such files, and a sandbox hides them from a cloud engine.
        view, copy = self._attempt.view, self._attempt.copy
        is_in_copy = copy and all(at.zone != "outside" for at in footprint.places)
        is_walled = off_machine and (is_sandboxed or is_in_copy)
        if (call.kind, call.runner) == ("search", "engine") and not is_walled:
            look = partial(footprint.exposed, off_machine=off_machine)
            exposed = await run_sync(look, abandon_on_cancel=True)
        targets = await run_sync(footprint.targets, command, self._approved())
        if not off_machine and call.kind in ("read", "search"):
            targets = footprint.with_skills(targets)
        if view and call.kind in FILE_KINDS:
            within = partial(footprint.within, reads=call.kind != "edit")
            targets = await run_sync(within, targets, view, copy)
        return replace(
            facts,
            targets=targets,
            is_clear=footprint.is_clear,
            attached=await run_sync(footprint.attached_targets) if footprint.attached else (),
            exposed=exposed,
            holds_mark=MARK in call.arguments,
            only_reads=facts.mode != "edit" and only_reads(call.text),
        )

    def _approved(self) -> set[Path]:
        """The paths of allowed calls, whose reading and writing an engine may leave to sayso."""
        return {
            place.path
            for other in self._calls.open
            if self._call.runner == "sayso" and other._is_allowed
            if other._call.kind in (self._call.kind, "edit")
            for place in other._footprint.places
        }

    async def _declare(self, size: int, files: Iterable[str]) -> None:
        await self._attempt.declare_egress(size, names := sorted(files))
        self.sent += size
        self._declared.update(names)

    async def _track(self) -> None:
        """Record what changes from now on as this call's work."""
        call, footprint, paths = self._call, self._footprint, None
        is_on_copy = self._attempt.view and (call.kind, call.runner) == ("execute", "sayso")
        if call.kind in ("read", "search", "fetch") or (is_on_copy and self.access != "git"):
            return
        if call.kind == "edit" and call.paths and footprint.is_clear:
            paths = list(dict.fromkeys(at.path for at in footprint.named if at.zone != "outside"))
        await self.tracking.aclose()
        recording = self._attempt.writes.of_call(self.id, call, paths)
        self.writes = await self.tracking.enter_async_context(recording)
        if self not in self._calls.open:  # Its result came while the files were saved.
            await self.tracking.aclose()
