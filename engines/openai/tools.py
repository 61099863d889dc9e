"""The model's six tools. Each struct is a tool's definition, and checks its arguments."""

import secrets
import string
from collections.abc import Awaitable, Sequence
from typing import Annotated, Any, Final, Literal, TypeAlias, assert_never

import msgspec
from anyio.to_thread import run_sync
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from ...core.endings import Declined
from ...core.handoff import ToolSpec
from ...core.privacy import MARK, PRIVATE_TEXT
from ...core.text import clip, one_line
from ...events import SaysoError, ToolFinished, ToolKind, ToolStarted, ToolStatus, Used
from ...workspace import files
from ...workspace.paths import Place, locate
from ..base import Host
from .reply import Call

_SHELL_SECONDS: Final = 600
_PAGE_NOTE_BYTES: Final = 100
_HOLDS_A_MARK: Final = "it could overwrite withheld text. Use edit_file on the other lines"
_NO_SANDBOX: Final = "There is no sandbox, so it could reach the network and any file."

_Text: TypeAlias = Annotated[str, Meta(min_length=1)]
_Lines: TypeAlias = Annotated[int, Meta(ge=0)] | None


class _ReadFile(Struct, frozen=True):
    path: str
    offset: _Lines = None
    limit: _Lines = None


class _Search(Struct, frozen=True):
    pattern: _Text


class _EditFile(Struct, frozen=True):
    path: _Text
    old: str
    new: str


class _WriteFile(Struct, frozen=True):
    path: _Text
    content: str


class _Shell(Struct, frozen=True):
    command: _Text
    network: bool = False


class _Escalate(Struct, frozen=True):
    reason: str


class _Foreign(Struct, frozen=True):
    """A call to a tool of an MCP server, which checks the arguments itself."""

    arguments: str
    name: str


_Order: TypeAlias = _ReadFile | _Search | _EditFile | _WriteFile | _Shell | _Escalate | _Foreign


class _Tool(Struct, frozen=True):
    arguments: type[_Order]
    kind: ToolKind
    description: str


_TOOLS: Final = {
    "read_file": _Tool(
        _ReadFile, "read", "Read a file or list a folder. offset and limit count lines, from 1."
    ),
    "search": _Tool(_Search, "search", "Find lines in the project that match a regex."),
    "edit_file": _Tool(_EditFile, "edit", "Replace old, which must occur exactly once, with new."),
    "write_file": _Tool(_WriteFile, "edit", "Create a file, or replace all of it."),
    "shell": _Tool(
        _Shell,
        "execute",
        "Run a shell command in the project. network asks the user for internet access.",
    ),
    "escalate": _Tool(_Escalate, "other", "Give the task up to a stronger agent, and say why."),
}


_JSON_TYPES: Final[dict[object, str]] = {_Lines: "integer", bool: "boolean"}


def _spec(name: str, tool: _Tool) -> ToolSpec:
    """Leaner than the schema that msgspec makes: a local model reads every token of it."""
    fields = msgspec.structs.fields(tool.arguments)
    parameters = {
        "type": "object",
        "properties": {f.name: {"type": _JSON_TYPES.get(f.type, "string")} for f in fields},
        "required": [f.name for f in fields if f.required],
    }
    return ToolSpec(name, tool.description, parameters)


_SPECS: Final = [_spec(name, tool) for name, tool in _TOOLS.items()]


def definitions(extra: Sequence[ToolSpec] = ()) -> list[dict[str, Any]]:
    return [{"type": "function", "function": asdict(spec)} for spec in (*_SPECS, *extra)]


class _Result(Struct, frozen=True):
    status: ToolStatus
    output: str
    files: tuple[str, ...] = ()


_DENIED: Final = _Result("denied", "The user did not allow this. Do not try it again.")


class Toolbox(Struct, frozen=True):
    agent: str
    host: Host
    result_bytes: int
    extra: Sequence[ToolSpec] = ()

    async def use(self, call: Call) -> Used | Declined:
        """Run a call and log it. Whatever is wrong with it becomes its result."""
        tool = _TOOLS.get(call.name)
        arguments, order = _parse(call, tool, [spec.name for spec in self.extra])
        subject = "" if isinstance(order, _Result) else str(msgspec.structs.astuple(order)[0])
        kind = tool.kind if tool else "other"
        started = ToolStarted(self.agent, _new_id(), kind, call.name, subject, arguments)
        await self.host.record(started)

        result = order if isinstance(order, _Result) else await self._run(started.call, order)
        output = clip(result.output)
        await self.host.record(ToolFinished(started.call, result.status, output, result.files))
        if isinstance(order, _Escalate):
            return Declined("gave_up", order.reason, escalate=True)
        used = Used(self.agent, started.call, call.name, subject, arguments, output, result.files)
        return self.host.outgoing(used)

    async def _run(self, call: str, order: _Order) -> _Result:
        match order:
            case _ReadFile():
                return await self._read(order)
            case _Search():
                return await _outcome(
                    files.search(self.host.root, order.pattern, skip=self._is_private)
                )
            case _EditFile() | _WriteFile():
                return await self._change(call, order)
            case _Shell():
                return await self._shell(call, order)
            case _Foreign():
                return _Result(*await self.host.call_tool(order.name, order.arguments))
            case _Escalate():
                return _Result("ok", "You gave the task up.")
            case _:
                assert_never(order)

    async def _read(self, order: _ReadFile) -> _Result:
        place = await self._reach("read", order.path)
        if isinstance(place, _Result):
            return place
        return await _outcome(
            files.read(
                place.path,
                place.name,
                offset=order.offset or 1,
                limit=order.limit or None,
                budget=self.result_bytes - _PAGE_NOTE_BYTES,
            )
        )

    async def _change(self, call: str, order: _EditFile | _WriteFile) -> _Result:
        place = await self._reach("write", order.path)
        if isinstance(place, _Result):
            return place
        text = order.new if isinstance(order, _EditFile) else order.content
        if self.host.off_machine and MARK in text:
            return _not_run(_HOLDS_A_MARK)
        async with self.host.editing(call, [place.path]):
            try:
                if isinstance(order, _EditFile):
                    await files.edit(place.path, order.old, order.new)
                else:
                    await files.write(place.path, order.content)
            except _MISHAPS as error:
                return replace(_failure(error), files=(place.name,))  # A miss quotes the file.
        return _Result("ok", f"Saved {place.name}.", (place.name,))

    async def _shell(self, call: str, order: _Shell) -> _Result:
        host, command = self.host, order.command
        if host.off_machine and MARK in command:
            return _not_run(_HOLDS_A_MARK)
        if order.network:
            allowed = await host.permit_egress("the network, from a command", command)
        else:
            allowed = await host.shell.is_sandboxed() or await host.permit(
                "shell", command, _NO_SANDBOX
            )
        if not allowed:
            return _DENIED
        async with host.editing(call):
            try:
                ran = await host.shell.run(command, _SHELL_SECONDS, network=order.network)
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

    def _is_private(self, path: str) -> bool:
        return self.host.shell.walls.privacy.is_private(path)


# Caught around the work alone: a host that cannot write its log must stop the attempt.
_MISHAPS: Final = (SaysoError, OSError, ValueError)


def _failure(error: Exception) -> _Result:
    cause = error.strerror if isinstance(error, OSError) else None
    return _Result("failed", f"Error: {cause or error}")


async def _outcome(work: Awaitable[files.Excerpt]) -> _Result:
    try:
        excerpt = await work
    except _MISHAPS as error:
        return _failure(error)
    return _Result("ok", excerpt.text, excerpt.files)


def _parse(call: Call, tool: _Tool | None, foreign: list[str]) -> tuple[str, _Order | _Result]:
    """The arguments as the history will hold them, and the order or the reason there is none.

    llama.cpp fails every later request once the history holds arguments that are not JSON.
    """
    try:
        given = msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])
    except (ValueError, RecursionError):
        wrong = f"the arguments are not a valid JSON object: {one_line(call.arguments, 200)}"
        return "{}", _not_run(wrong)
    arguments = msgspec.json.encode(given).decode()
    if tool is None:
        if call.name in foreign:
            return arguments, _Foreign(arguments, call.name)
        names = ", ".join([*_TOOLS, *foreign])
        return arguments, _not_run(f"there is no such tool. The tools are {names}")
    try:
        return arguments, msgspec.convert(given, tool.arguments, strict=False)
    except msgspec.ValidationError as error:
        return arguments, _not_run(f"the arguments are wrong. {error}")


def _not_run(why: str) -> _Result:
    return _Result("failed", f"Error: nothing was run, because {why}")


def _new_id() -> str:
    """Servers reuse their ids. Nine letters or digits is the one form that all of them accept."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))
