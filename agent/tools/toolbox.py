"""Carrying out the model's tool calls, each once the session has permitted it."""

from collections.abc import Awaitable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, assert_never

from anyio.to_thread import run_sync
from msgspec.structs import astuple, replace

from ...core.command_line import stays_on_loopback
from ...core.consent.tool_policy import Deny, ToolCall
from ...core.handoff.brief import LARGE_WINDOW, Attachment, Brief, check_report
from ...core.plan import Plan, progress
from ...core.routing.endings import Declined
from ...core.text import clip
from ...events import Entry, SaysoError, Used, Warned
from ...workspace.files import names, operations
from ...workspace.files.search import SearchQuery, search
from ...workspace.files.syntax import new_syntax_error
from ...workspace.paths import Place
from ..host import OpenCall, ToolHost
from ..parsing.reply import ModelCall
from .commands import ModelCommands
from .definitions import (
    Action,
    EditFile,
    Escalate,
    Fetch,
    Foreign,
    Glob,
    Malformed,
    ReadFile,
    RunCheck,
    RunShell,
    Search,
    ToolWork,
    UseJob,
    WriteFile,
    kind_of,
    parse,
)
from .fetching import FetchedPages
from .folder_instructions import as_appendix, folder_instructions, split_appendix
from .lint import Linters
from .results import MISHAPS, CallResult, failure
from .seen import SAVED, SeenFiles

_PAGE_NOTE_BYTES: Final = 100
_UNKNOWN_STAND_IN: Final = (
    "Nothing was saved: a masked value in it is not one of this session's. "
    "Read the file again, and copy the value exactly."
)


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
        self._commands, self._linters = ModelCommands(host), Linters()
        self._pages = FetchedPages(host)
        self._instructions = {each.path for each in brief.instructions}
        self._instructed = set(self._instructions)
        self.is_capable = False
        """Whether the model gets line numbers, a linter's findings and a shell that lasts."""
        self.has_failed = False
        """Whether the latest call ran, and failed."""

    def recall(self, entries: Iterable[Entry]) -> None:
        """Reset what the model has seen to the entries of the request that it just answered."""
        self._seen = SeenFiles(has_numbers=self.is_capable)
        calls = [entry for entry in entries if isinstance(entry, Used)]
        self._commands.lasting.recall(calls)
        self._instructed = self._instructions.union(*(split_appendix(used)[1] for used in calls))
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
            result = CallResult(denial.status, denial.reason)
        else:
            assert not isinstance(action, Malformed)
            result = await self._run_instructed(logged, action, made.text, result_bytes)
        output = clip(await logged.finish(*astuple(result)))
        self.has_failed = result.status == "failed"
        used = Used(self.agent, logged.id, call.name, made.subject, call.arguments, output)
        used = replace(used, files=result.files, saved=(made.kind, result.status) == ("edit", "ok"))
        sent = self.host.redact(used)
        if not isinstance(action, ReadFile):  # That counts once the model has been sent it.
            self._seen.add_call(sent)
        return sent

    def _means_a_job(self, action: RunShell) -> bool:
        """Whether a command only reaches the model's own server, for which it needs no network."""
        return bool(self.host.shell.shared.jobs.running) and stays_on_loopback(action.command)

    def _lasts(self, action: RunShell) -> bool:
        """Whether a command shares the lasting state. A test that is run again must not."""
        return self.is_capable and not (self.host.view or action.reproduces)

    def _translate(self, call: ModelCall, action: Action | Malformed) -> ToolCall:
        subject = "" if isinstance(action, Malformed | RunCheck) else str(astuple(action)[0])
        made = ToolCall(kind_of(call), call.name, call.arguments, subject=subject, runner="sayso")
        match action:
            case ReadFile() | Search() | Glob() | EditFile() | WriteFile():
                return replace(made, paths=(action.path,))
            case RunShell():
                destination = "the network, from a command" if action.network else ""
                lasts = self._lasts(action)
                fault = self._commands.lasting.take_objection() if lasts and not action.cwd else ""
                line = self._commands.command_line(action, lasts=lasts)
                return replace(made, text=line, destination=destination, fault=fault)
            case Plan(steps):
                return replace(made, subject=progress(steps), is_harmless=True, is_tracked=True)
            case UseJob() | RunCheck():
                return replace(made, is_harmless=True, is_tracked=True)
            case Fetch():
                return self._pages.describe(made, action)
            case Foreign():
                return self.host.servers.describe(action.name, action.arguments)
            case Malformed(why):
                return replace(made, fault=why)
            case Escalate():
                return made
            case _:
                assert_never(action)

    async def _run_instructed(
        self, call: OpenCall, action: ToolWork, line: str, result_bytes: int
    ) -> CallResult:
        """Run a call, and add the instructions of a folder that the model is new to."""
        has_room = result_bytes >= LARGE_WINDOW
        look = partial(self._new_instructions, limit=result_bytes // 2)
        found, notices = (), list[str]()
        if has_room and isinstance(action, ReadFile | Search | Glob | EditFile | WriteFile):
            found, notices = await run_sync(look, call.place.path)
        room = result_bytes - len(as_appendix(found).encode())
        result = await self._run(call, action, line, room)
        if has_room and isinstance(action, RunShell) and self._lasts(action):
            folder = self._commands.lasting.current().folder
            found, notices = await run_sync(look, self.host.root / folder) if folder else ((), [])
        if not found or result.status != "ok":
            return result
        if notices:
            await self.host.record(*map(Warned, notices))
        appendix, paths = as_appendix(found), [each.path for each in found]
        self._instructed.update(paths)
        output = clip(result.output, result_bytes - len(appendix.encode()))
        return CallResult("ok", output + appendix, (*dict.fromkeys((*result.files, *paths)),))

    def _new_instructions(self, path: Path, limit: int) -> tuple[tuple[Attachment, ...], list[str]]:
        return folder_instructions(self.host, path, self._instructed, limit)

    async def _run(self, call: OpenCall, action: ToolWork, line: str, room: int) -> CallResult:
        match action:
            case ReadFile():
                return await self._read(self._place(call), action, room)
            case Search():
                return await self._search(self._place(call), action)
            case Glob():
                place = self._place(call)
                given = self.host.root, place.path, action.pattern, partial(self._hides, place)
                listed = run_sync(names.matching, *given, abandon_on_cancel=True)
                return await self._outcome(place, listed)
            case EditFile() | WriteFile():
                return await self._change(call, action)
            case RunShell():
                return await self._commands.run(call, action, line, lasts=self._lasts(action))
            case UseJob():
                return await self._commands.job(action)
            case RunCheck():
                return CallResult("ok", check_report(await self.host.check(), room))
            case Plan(steps):
                return CallResult("ok", f"The plan is set: {progress(steps)}.")
            case Fetch():
                return await self._pages.read(call, action, room)
            case Foreign():
                given = action.name, action.arguments, call.grant
                return CallResult(*await self.host.servers.call(*given))
            case _:
                assert_never(action)

    def _place(self, call: OpenCall) -> Place:
        return replace(call.place, name=call.place.known_as(self.host.shell.privacy))

    def _hides(self, start: Place, name: str) -> bool:
        """Whether a file is kept out of a search or a listing that begins at `start`."""
        root, privacy = self.host.root, self.host.shell.privacy
        if self.host.view and not self.host.view.holds(name):
            return True
        alias = start.alias + str(root / name).removeprefix(str(start.path))
        return privacy.is_private(name) or (start.path != root and privacy.is_private(alias))

    async def _search(self, place: Place, action: Search) -> CallResult:
        query = SearchQuery(
            action.pattern, action.glob, action.ignore_case, action.literal, action.limit
        )
        skip = partial(self._hides, place)
        found = await self._outcome(place, search(self.host.root, query, place.path, skip=skip))
        # One file is logged as a read of it is: by its private name, if it has one.
        is_one_file = found.files and place.path.is_file()
        return replace(found, files=(place.name,)) if is_one_file else found

    async def _read(self, place: Place, action: ReadFile, room: int) -> CallResult:
        editor, view = self.host.editor, self.host.view
        folder = "" if place.path == self.host.root else f"{place.name}/"
        page = operations.read(
            place.path,
            place.name,
            unsaved=await editor.unsaved(place.path) if editor else None,
            offset=action.offset or 1,
            limit=action.limit or None,
            budget=room - _PAGE_NOTE_BYTES,
            numbers=self.is_capable,
            raw=action.raw,
            shows=lambda name: not view or place.zone == "outside" or view.covers(folder + name),
        )
        return await self._outcome(place, page)

    async def _outcome(self, place: Place, work: Awaitable[operations.ShownText]) -> CallResult:
        try:
            shown = await work
        except MISHAPS as error:
            return await self._failure(place, error)
        return CallResult("ok", shown.text, shown.files)

    async def _failure(self, place: Place, error: Exception) -> CallResult:
        """A file tool's error. For a path that does not exist, it gives the nearest that do."""
        result, root = failure(error), self.host.root
        if not isinstance(error, FileNotFoundError) or place.zone == "outside":
            return result
        skip = partial(self._hides, Place(root, ".", "inside", "."))
        with suppress(OSError):
            if near := await run_sync(
                names.nearest, root, place.name, skip, abandon_on_cancel=True
            ):
                return replace(result, output=f"{result.output}. Nearest: {', '.join(near)}")
        return result

    async def _change(self, call: OpenCall, action: EditFile | WriteFile) -> CallResult:
        place, editor = self._place(call), self.host.editor

        async def review(old: str, new: str) -> None:
            if denial := await call.review(place.name, old, new):
                raise _ToolRefusedError(denial)

        way = operations.SaveHooks(
            review if self.host.mode == "review" else None, editor.write if editor else None
        )
        try:
            change = await self._save(place, action, way)
        except _ToolRefusedError as refused:
            return CallResult(refused.denial.status, refused.denial.reason)
        except MISHAPS as error:
            # A miss quotes the file.
            return replace(await self._failure(place, error), files=(place.name,))
        lines = [SAVED.format(place.name), *await self._new_faults(place, change)]
        return CallResult("ok", "\n".join(lines), (place.name,))

    async def _new_faults(self, place: Place, change: operations.SavedChange) -> list[str]:
        """The syntax error that a change brought in, or else what the linter now finds."""
        if error := await run_sync(new_syntax_error, place.name, change.old, change.new):
            return [f"[It now has a syntax error: {error}]"]
        shell = self.host.shell
        is_ordinary = place.zone == "inside" and not shell.privacy.is_private(place.name)
        if self.is_capable and is_ordinary and not self.host.view:
            return await self._linters.new_findings(shell, place.path, change.old)
        return []

    async def _save(
        self, place: Place, action: EditFile | WriteFile, way: operations.SaveHooks
    ) -> operations.SavedChange:
        def real(text: str) -> str:
            is_inside = place.path.is_relative_to(self.host.root)
            return self.host.masks.unmask_text(text) if is_inside else text

        if isinstance(action, EditFile):
            self._refuse_unknown_stand_ins(action.old, action.new)
            return await operations.edit(
                place.path,
                real(action.old),
                real(action.new),
                everywhere=action.replace_all,
                shorten=action.shorten,
                way=way,
            )
        if action.append:
            return await operations.append(place.path, real(action.content), way)
        seen = await run_sync(self._seen.text_of, place.name)
        self._refuse_unknown_stand_ins(seen or "", action.content)
        content, seen = real(action.content), seen and real(seen)
        return await operations.rewrite(place.path, content, seen, way, shorten=action.shorten)

    def _refuse_unknown_stand_ins(self, old: str, new: str) -> None:
        unknown = self.host.masks.unknown
        if unknown(new.encode()) - unknown(old.encode()):
            raise SaysoError(_UNKNOWN_STAND_IN)
