"""Carrying out the model's tool calls, each once the session has permitted it."""

import os
import shlex
from collections.abc import Awaitable, Iterable
from typing import Final, TypeAlias, assert_never

import anyio
from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import astuple, replace

from ...core.command_line import leaves_running, stays_on_loopback
from ...core.consent.tool_policy import Deny, ToolCall
from ...core.handoff.brief import Brief
from ...core.routing.endings import Declined
from ...core.text import clip
from ...events import Entry, SaysoError, ToolOutput, ToolStatus, Used
from ...patterns import regex
from ...sandbox.shell import Ran
from ...workspace.files import operations
from ...workspace.files.search import SearchQuery, search
from ...workspace.paths import Place
from ...workspace.process import Output, showing
from ..host import OpenCall, ToolHost
from ..parsing.reply import ModelCall
from .definitions import (
    Action,
    EditFile,
    Escalate,
    Foreign,
    Malformed,
    ReadFile,
    RunShell,
    Search,
    UseJob,
    WriteFile,
    kind_of,
    parse,
)
from .seen import SAVED, SeenFiles

_PAGE_NOTE_BYTES: Final = 100
_IN_BACKGROUND: Final = '{{ ( {}\n); echo "[Exit code $?.]"; }} &'
_CANNOT_STAY: Final = "Nothing stays running after a command with network or git, or in a plan."
_GIT: Final = regex(r"\bgit +(status|diff|log|show|blame|branch)\b")
_OWN_REPOSITORY: Final = (
    "This repository is a stand-in, begun at your first command. It has none of the user's history"
    " or uncommitted changes. If you need those, ask the user to run it with a ! before it."
)
_UNKNOWN_STAND_IN: Final = (
    "Nothing was saved: a masked value in it is not one of this session's. "
    "Read the file again, and copy the value exactly."
)
_CUT_SHORT: Final = "[Outcome unknown: this command was interrupted.]"

# Caught around the work alone: a host that cannot write its log must stop the attempt.
_MISHAPS: Final = (SaysoError, OSError, ValueError)

_ToolWork: TypeAlias = ReadFile | Search | EditFile | WriteFile | RunShell | UseJob | Foreign


class _ToolResult(Struct, frozen=True):
    status: ToolStatus
    output: str
    files: tuple[str, ...] = ()


class _ToolRefusedError(Exception):
    def __init__(self, denial: Deny) -> None:
        self.denial = denial


class Toolbox:
    """The tools of one attempt. They replace nothing that the model has not seen."""

    def __init__(self, agent: str, host: ToolHost, brief: Brief) -> None:
        self.agent, self.host = agent, host
        self._extra = brief.tools
        whole = (each for each in brief.evidence if each.is_whole)
        self._given = (*brief.instructions, *brief.attached, *whole)
        self._calls: set[str] = set()
        self._seen = SeenFiles()
        self.has_failed = False
        """Whether the latest call ran, and failed."""

    def recall(self, entries: Iterable[Entry]) -> None:
        """Reset what the model has seen to the entries of the request that it just answered."""
        self._seen = SeenFiles()
        calls = [entry for entry in entries if isinstance(entry, Used)]
        for used in (used for used in calls if used.call not in self._calls):
            self._seen.add_call(used)
        for each in self._given:
            self._seen.add_text(each.path, each.text)
        for used in (used for used in calls if used.call in self._calls):
            self._seen.add_call(used)

    async def use(self, call: ModelCall, result_bytes: int) -> Used | Declined:
        """Run a call and log it. Whatever is wrong with it becomes its result."""
        call, action = parse(call, self._extra)
        if isinstance(action, RunShell) and self._means_a_job(action):
            action = replace(action, network=False)
        made = self._translate(call, action)
        logged = await self.host.begin(made)
        self._calls.add(logged.id)
        if isinstance(action, Escalate):  # It touches nothing: where it leads is for routing.
            await logged.finish("ok", "You gave the task up.")
            return Declined("gave_up", action.reason, escalate=True)

        if denial := await logged.permit():
            result = _ToolResult(denial.status, denial.reason)
        else:
            assert not isinstance(action, Malformed)
            result = await self._run(logged, action, result_bytes)
        await logged.finish(*astuple(result))
        self.has_failed = result.status == "failed"
        output, names = clip(result.output), result.files
        used = Used(self.agent, logged.id, call.name, made.subject, call.arguments, output, names)
        sent = self.host.redact(used)
        if not isinstance(action, ReadFile):  # That counts once the model has been sent it.
            self._seen.add_call(sent)
        return sent

    def _means_a_job(self, action: RunShell) -> bool:
        """Whether a command only reaches the model's own server, for which it needs no network."""
        return bool(self.host.shell.shared.jobs.running) and stays_on_loopback(action.command)

    def _translate(self, call: ModelCall, action: Action | Malformed) -> ToolCall:
        subject = "" if isinstance(action, Malformed) else str(astuple(action)[0])
        made = ToolCall(kind_of(call), call.name, call.arguments, subject=subject, runner="sayso")
        match action:
            case ReadFile() | Search() | EditFile() | WriteFile():
                return replace(made, paths=(action.path,))
            case RunShell():
                destination = "the network, from a command" if action.network else ""
                return replace(made, text=_command_line(action), destination=destination)
            case UseJob():
                return replace(made, is_harmless=True, is_tracked=True)
            case Foreign():
                return self.host.servers.describe(action.name, action.arguments)
            case Malformed(why):
                return replace(made, fault=why)
            case Escalate():
                return made
            case _:
                assert_never(action)

    async def _run(self, call: OpenCall, action: _ToolWork, result_bytes: int) -> _ToolResult:
        match action:
            case ReadFile():
                return await self._read(self._place(call), action, result_bytes)
            case Search():
                return await self._search(self._place(call), action)
            case EditFile() | WriteFile():
                return await self._change(call, action)
            case RunShell():
                return await self._shell(call, action)
            case UseJob():
                return await self._job(action)
            case Foreign():
                return _ToolResult(*await self.host.servers.call(action.name, action.arguments))
            case _:
                assert_never(action)

    def _place(self, call: OpenCall) -> Place:
        return replace(call.place, name=call.place.known_as(self.host.shell.privacy))

    async def _search(self, place: Place, action: Search) -> _ToolResult:
        root, privacy = self.host.root, self.host.shell.privacy

        def is_private(name: str) -> bool:
            if self.host.view and not self.host.view.holds(name):
                return True
            alias = place.alias + str(root / name).removeprefix(str(place.path))
            return privacy.is_private(name) or (place.path != root and privacy.is_private(alias))

        query = SearchQuery(
            action.pattern, action.glob, action.ignore_case, action.literal, action.limit
        )
        found = await _outcome(search(root, query, place.path, skip=is_private))
        # One file is logged as a read of it is: by its private name, if it has one.
        is_one_file = found.files and place.path.is_file()
        return replace(found, files=(place.name,)) if is_one_file else found

    async def _read(self, place: Place, action: ReadFile, result_bytes: int) -> _ToolResult:
        editor, budget = self.host.editor, result_bytes - _PAGE_NOTE_BYTES
        unsaved = await editor.unsaved(place.path) if editor else None
        page = {"offset": action.offset or 1, "budget": budget}
        return await _outcome(
            operations.read(
                place.path, place.name, **page, limit=action.limit or None, unsaved=unsaved
            )
        )

    async def _change(self, call: OpenCall, action: EditFile | WriteFile) -> _ToolResult:
        place, editor = self._place(call), self.host.editor

        async def review(old: str, new: str) -> None:
            if denial := await call.review(place.name, old, new):
                raise _ToolRefusedError(denial)

        way = operations.SaveHooks(
            review if self.host.mode == "review" else None, editor.write if editor else None
        )
        try:
            await self._save(place, action, way)
        except _ToolRefusedError as refused:
            return _ToolResult(refused.denial.status, refused.denial.reason)
        except _MISHAPS as error:
            return replace(_failure(error), files=(place.name,))  # A miss quotes the file.
        return _ToolResult("ok", SAVED.format(place.name), (place.name,))

    async def _save(
        self, place: Place, action: EditFile | WriteFile, way: operations.SaveHooks
    ) -> None:
        def real(text: str) -> str:
            is_inside = place.path.is_relative_to(self.host.root)
            return self.host.masks.unmask_text(text) if is_inside else text

        if isinstance(action, EditFile):
            self._refuse_unknown_stand_ins(action.old, action.new)
            await operations.edit(
                place.path,
                real(action.old),
                real(action.new),
                everywhere=action.replace_all,
                shorten=action.shorten,
                way=way,
            )
        elif action.append:
            await operations.append(place.path, real(action.content), way)
        else:
            seen = await run_sync(self._seen.text_of, place.name)
            self._refuse_unknown_stand_ins(seen or "", action.content)
            content, seen = real(action.content), seen and real(seen)
            await operations.rewrite(place.path, content, seen, way, shorten=action.shorten)

    def _refuse_unknown_stand_ins(self, old: str, new: str) -> None:
        unknown = self.host.masks.unknown
        if unknown(new.encode()) - unknown(old.encode()):
            raise SaysoError(_UNKNOWN_STAND_IN)

    async def _job(self, action: UseJob) -> _ToolResult:
        try:
            job = self.host.shell.shared.jobs[action.id]
        except SaysoError as error:
            return _failure(error)
        if self.host.view and not job.is_in_view:
            return _ToolResult("failed", f"Job {job.number} is a local agent's. Start your own.")
        if action.stop:
            await job.stop()
        state = "has ended" if job.ended.is_set() else "is still running"
        output = f"{job.take_output().rstrip()}\n[Job {job.number} {state}.]"
        return _ToolResult("ok", output.lstrip())

    async def _run_command(self, call: OpenCall, action: RunShell, output: Output) -> Ran:
        command = _command_line(action)
        is_left = action.background or leaves_running(command)
        may_stay = call.access == "write" and not action.network
        if action.background and not may_stay:
            raise SaysoError(_CANNOT_STAY)
        notes = [_CANNOT_STAY] if is_left and not may_stay else []
        if self.host.view and call.access != "git" and _GIT.search(command):
            notes.append(_OWN_REPOSITORY)
        async with self.host.command_shell(call, notes) as (shell, writes):
            if is_left and may_stay:
                line = _IN_BACKGROUND.format(command) if action.background else command
                ran = await shell.run_and_keep(command, line, action.timeout, output, writes)
            else:
                network = action.network and await self.host.network()
                ran = await shell.run(
                    command,
                    action.timeout,
                    network=network,
                    access=call.access,
                    output=output,
                    writes=writes,
                )
        return replace(ran, output="\n".join([ran.output, *(f"[{note}]" for note in notes)]))

    async def _shell(self, call: OpenCall, action: RunShell) -> _ToolResult:
        output = Output()
        try:
            async with showing(output, lambda text: self.host.show(ToolOutput(call.id, text))):
                ran = await self._run_command(call, action, output)
        except _MISHAPS as error:
            return _failure(error)
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await call.finish("unknown", f"{output.on_screen.rstrip()}\n{_CUT_SHORT}".lstrip())
            raise
        if ran.exit_code == 0:
            return _ToolResult("ok", ran.output)
        if ran.overrun:
            return _ToolResult("failed", ran.output)
        end = "It ran out of time." if ran.exit_code is None else f"Exit code {ran.exit_code}."
        return _ToolResult("failed", f"{ran.output.rstrip()}\n[{end}]".lstrip("\n"))


def _command_line(action: RunShell) -> str:
    """A shell call's command with its folder as part of it, so that a question shows both."""
    folder = shlex.quote(os.path.expanduser(action.cwd))  # noqa: PTH111
    return f"cd -- {folder} || exit; {action.command}" if action.cwd else action.command


def _failure(error: Exception) -> _ToolResult:
    cause = error.strerror if isinstance(error, OSError) else None
    return _ToolResult("failed", f"Error: {cause or error}")


async def _outcome(work: Awaitable[operations.ShownText]) -> _ToolResult:
    try:
        excerpt = await work
    except _MISHAPS as error:
        return _failure(error)
    return _ToolResult("ok", excerpt.text, excerpt.files)
