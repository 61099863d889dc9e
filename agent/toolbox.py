"""Running the model's tool calls: asking where one must be asked about, and logging each."""

import os
import secrets
import shlex
import string
from collections.abc import Awaitable, Iterable
from typing import Final, Literal, assert_never

from anyio.to_thread import run_sync
from msgspec import Struct
from msgspec.structs import astuple, replace

from ..core.endings import Declined
from ..core.handoff import Brief
from ..core.text import clip
from ..events import Entry, SaysoError, ToolFinished, ToolStarted, ToolStatus, Used
from ..privacy import MARK, PRIVATE_TEXT
from ..workspace import files
from ..workspace.paths import Place, locate
from ..workspace.search import Query, search
from .host import Host
from .reply import Call
from .seen import SAVED, Seen
from .tools import (
    Action,
    EditFile,
    Escalate,
    Foreign,
    Malformed,
    ReadFile,
    RunShell,
    Search,
    WriteFile,
    kind_of,
    parse,
)

_PAGE_NOTE_BYTES: Final = 100
_HOLDS_A_MARK: Final = "it could overwrite withheld text. Use edit_file on the other lines"
_NO_SANDBOX: Final = "There is no sandbox, so it could reach the network and any file."

# Caught around the work alone: a host that cannot write its log must stop the attempt.
_MISHAPS: Final = (SaysoError, OSError, ValueError)


class _Result(Struct, frozen=True):
    status: ToolStatus
    output: str
    files: tuple[str, ...] = ()


_DENIED: Final = _Result("denied", "The user did not allow this. Do not try it again.")


class Toolbox:
    """The tools of one attempt. They replace nothing that the model has not seen."""

    def __init__(self, agent: str, host: Host, brief: Brief) -> None:
        self.agent, self.host = agent, host
        self._extra = brief.tools
        whole = (each for each in brief.evidence if each.is_whole)
        self._given = (*brief.instructions, *brief.attached, *whole)
        self._calls: set[str] = set()
        self._seen = Seen()

    def recall(self, entries: Iterable[Entry]) -> None:
        """Go by the request that the model has just answered, since it knows nothing else."""
        self._seen = Seen()
        calls = [entry for entry in entries if isinstance(entry, Used)]
        for used in (used for used in calls if used.call not in self._calls):
            self._seen.add_call(used)
        for each in self._given:
            self._seen.add_text(each.path, each.text)
        for used in (used for used in calls if used.call in self._calls):
            self._seen.add_call(used)

    async def use(self, call: Call, result_bytes: int) -> Used | Declined:
        """Run a call and log it. Whatever is wrong with it becomes its result."""
        call, action = parse(call, self._extra)
        arguments = call.arguments
        subject = "" if isinstance(action, Malformed) else str(astuple(action)[0])
        started = ToolStarted(self.agent, _new_id(), kind_of(call), call.name, subject, arguments)
        self._calls.add(started.call)
        await self.host.record(started)

        result = await self._run(started.call, action, result_bytes)
        output = clip(result.output)
        await self.host.record(ToolFinished(started.call, result.status, output, result.files))
        if isinstance(action, Escalate):
            return Declined("gave_up", action.reason, escalate=True)
        used = Used(self.agent, started.call, call.name, subject, arguments, output, result.files)
        sent = self.host.outgoing(used)
        if not isinstance(action, ReadFile):  # That counts once the model has been sent it.
            self._seen.add_call(sent)
        return sent

    async def _run(self, call: str, action: Action | Malformed, result_bytes: int) -> _Result:
        match action:
            case ReadFile():
                return await self._read(action, result_bytes)
            case Search():
                return await self._search(action)
            case EditFile() | WriteFile():
                return await self._change(call, action)
            case RunShell():
                return await self._shell(call, action)
            case Foreign():
                return _Result(*await self.host.call_tool(action.name, action.arguments))
            case Escalate():
                return _Result("ok", "You gave the task up.")
            case Malformed(why):
                return _not_run(why)
            case _:
                assert_never(action)

    async def _read(self, action: ReadFile, result_bytes: int) -> _Result:
        place = await self._reach("read", action.path)
        if isinstance(place, _Result):
            return place
        return await _outcome(
            files.read(
                place.path,
                place.name,
                offset=action.offset or 1,
                limit=action.limit or None,
                budget=result_bytes - _PAGE_NOTE_BYTES,
            )
        )

    async def _search(self, action: Search) -> _Result:
        place = await self._reach("read", action.path)
        if isinstance(place, _Result):
            return place
        root, privacy = self.host.root, self.host.shell.walls.privacy

        def is_private(name: str) -> bool:
            alias = place.alias + str(root / name).removeprefix(str(place.path))
            return privacy.is_private(name) or (place.path != root and privacy.is_private(alias))

        query = Query(action.pattern, action.glob, action.ignore_case, action.literal, action.limit)
        found = await _outcome(search(root, query, place.path, skip=is_private))
        # One file is logged as a read of it is: by its private name, if it has one.
        return (
            replace(found, files=(place.name,)) if found.files and place.path.is_file() else found
        )

    async def _change(self, call: str, action: EditFile | WriteFile) -> _Result:
        place = await self._reach("write", action.path)
        if isinstance(place, _Result):
            return place
        text = action.new if isinstance(action, EditFile) else action.content
        if self.host.off_machine and MARK in text:
            return _not_run(_HOLDS_A_MARK)
        async with self.host.editing(call, [place.path]):
            try:
                await self._save(place, action)
            except _MISHAPS as error:
                return replace(_failure(error), files=(place.name,))  # A miss quotes the file.
        return _Result("ok", SAVED.format(place.name), (place.name,))

    async def _save(self, place: Place, action: EditFile | WriteFile) -> None:
        if isinstance(action, EditFile):
            await files.edit(place.path, action.old, action.new, everywhere=action.replace_all)
        elif action.append:
            await files.append(place.path, action.content)
        else:
            seen = await run_sync(self._seen.text_of, place.name)
            await files.rewrite(place.path, action.content, seen)

    async def _shell(self, call: str, action: RunShell) -> _Result:
        host, command = self.host, action.command
        if action.cwd:  # As part of the command, so that a question shows it.
            folder = shlex.quote(os.path.expanduser(action.cwd))  # noqa: PTH111
            command = f"cd -- {folder} || exit; {command}"
        if host.off_machine and MARK in command:
            return _not_run(_HOLDS_A_MARK)
        if action.network:
            allowed = await host.permit_egress("the network, from a command", command)
        else:
            is_sandboxed = await host.shell.is_sandboxed()
            allowed = is_sandboxed or await host.permit("shell", command, _NO_SANDBOX)
        if not allowed:
            return _DENIED
        async with host.editing(call):
            try:
                ran = await host.shell.run(command, action.timeout, network=action.network)
            except _MISHAPS as error:
                return _failure(error)
        if ran.exit_code == 0:
            return _Result("ok", ran.output)
        end = "It ran out of time." if ran.exit_code is None else f"Exit code {ran.exit_code}."
        return _Result("failed", f"{ran.output.rstrip()}\n[{end}]".lstrip("\n"))

    async def _reach(self, access: Literal["read", "write"], given: str) -> Place | _Result:
        """Resolve a path, and ask about it if it is not an ordinary one of the workspace."""
        try:
            place = await run_sync(locate, self.host.root, given)
        except _MISHAPS as error:
            return _failure(error)
        privacy = self.host.shell.walls.privacy
        place = replace(place, name=place.known_as(privacy))
        if self.host.off_machine and privacy.is_private(place.name):
            return _Result("denied", PRIVATE_TEXT, (place.name,))
        if privacy.is_guarded(str(place.path)):
            reason = "It holds credentials, or belongs to sayso itself."
        elif place.zone == "outside":
            reason = "It is outside the workspace."
        elif place.zone == "protected" and access == "write":
            reason = "It belongs to git, or holds an agent's settings."
        else:
            return place
        return place if await self.host.permit(access, str(place.path), reason) else _DENIED


def _failure(error: Exception) -> _Result:
    cause = error.strerror if isinstance(error, OSError) else None
    return _Result("failed", f"Error: {cause or error}")


async def _outcome(work: Awaitable[files.Excerpt]) -> _Result:
    try:
        excerpt = await work
    except _MISHAPS as error:
        return _failure(error)
    return _Result("ok", excerpt.text, excerpt.files)


def _not_run(why: str) -> _Result:
    return _Result("failed", f"Error: nothing was run, because {why}")


def _new_id() -> str:
    """Servers reuse their ids. Nine letters or digits is the one form that all of them accept."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
