"""The model's tools. Each struct is a tool's definition, and checks its arguments. No I/O."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, Final, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict, replace
from msgspec.structs import fields as fields_of

from ...core.handoff.brief import ToolSpec
from ...core.plan import Plan, PlanStep
from ...events import ToolKind
from ...workspace.files.search import MAX_MATCHES
from ..parsing.near_misses import decode, repaired, tool_named
from ..parsing.reply import ModelCall

_SHELL_S: Final = 600

_Text: TypeAlias = Annotated[str, Meta(min_length=1)]
_Seconds: TypeAlias = Annotated[float, Meta(gt=0, le=_SHELL_S)]
_Count: TypeAlias = Annotated[int, Meta(ge=0)]
_Lines: TypeAlias = _Count | None


class ReadFile(Struct, frozen=True):
    path: str
    offset: _Lines = None
    limit: _Lines = None
    raw: bool = False


class Glob(Struct, frozen=True):
    pattern: _Text
    path: str = "."


class Search(Struct, frozen=True):
    pattern: _Text
    path: str = "."
    glob: str | None = None
    ignore_case: bool = False
    literal: bool = False
    limit: Annotated[int, Meta(ge=1, le=10 * MAX_MATCHES)] = MAX_MATCHES


class EditFile(Struct, frozen=True):
    path: _Text
    old: str
    new: str
    replace_all: bool = False
    shorten: bool = False


class WriteFile(Struct, frozen=True):
    path: _Text
    content: str
    append: bool = False
    shorten: bool = False


class RunShell(Struct, frozen=True):
    command: _Text
    network: bool = False
    cwd: str = ""
    timeout: _Seconds = _SHELL_S
    background: bool = False
    reproduces: bool = False


class UseJob(Struct, frozen=True):
    id: int
    stop: bool = False


class Fetch(Struct, frozen=True):
    url: _Text
    offset: _Count = 0


class RunCheck(Struct, frozen=True):
    pass


class Escalate(Struct, frozen=True):
    reason: str


class Foreign(Struct, frozen=True):
    """A call to a tool of an MCP server, which checks the arguments itself."""

    arguments: str
    name: str


class Malformed(Struct, frozen=True):
    why: str


ToolWork: TypeAlias = (
    ReadFile
    | Search
    | Glob
    | EditFile
    | WriteFile
    | RunShell
    | RunCheck
    | UseJob
    | Fetch
    | Plan
    | Foreign
)
Action: TypeAlias = ToolWork | Escalate


class _Tool(Struct, frozen=True):
    arguments: type[Action]
    kind: ToolKind
    description: str
    offered: tuple[str, ...] = ()
    """The optional arguments that the model is told of. The others work if it tries them."""
    for_capable: tuple[str, ...] = ()
    """The optional arguments that only a model with a large window is told of."""


_TOOLS: Final = {
    "read_file": _Tool(
        ReadFile,
        "read",
        "Read a file or list a folder. offset and limit count lines, from 1.",
        ("offset", "limit"),
    ),
    "search": _Tool(
        Search,
        "search",
        "Find lines in the project that match a regex.",
        ("path",),
        ("glob", "ignore_case"),
    ),
    "glob": _Tool(Glob, "search", "List the files that match a glob, such as **/*.py.", ("path",)),
    "edit_file": _Tool(EditFile, "edit", "Replace old, which must occur exactly once, with new."),
    "write_file": _Tool(WriteFile, "edit", "Create a file, or replace all of it."),
    "shell": _Tool(
        RunShell,
        "execute",
        "Run a shell command in the project. network asks the user for internet access.",
        ("network", "timeout", "background"),
        ("reproduces",),
    ),
    "job": _Tool(UseJob, "other", "Read a background command's output, or stop it.", ("stop",)),
    "fetch": _Tool(Fetch, "fetch", "Get a web page as text. The user is asked first.", ("offset",)),
    "run_check": _Tool(RunCheck, "other", "Run the check on the whole project, with your edits."),
    "plan": _Tool(Plan, "other", "Set your plan, which the user sees. Give every step each time."),
    "escalate": _Tool(Escalate, "other", "Give the task up to a stronger agent, and say why."),
}
_ONLY_FOR_CAPABLE: Final = ("glob", "fetch", "plan")
"""The tools that a small model is not told of. They work if it tries them."""

_STEPS: Final = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {
            "step": {"type": "string"},
            "status": {"type": "string", "enum": ["pending", "in_progress", "completed"]},
        },
        "required": ["step", "status"],
    },
}
_JSON_TYPES: Final[dict[object, str]] = {
    _Lines: "integer",
    _Count: "integer",
    int: "integer",
    _Seconds: "number",
    bool: "boolean",
}


def _spec(name: str, tool: _Tool, *, is_capable: bool) -> ToolSpec:
    """A tool's schema, leaner than msgspec's, since a local model reads every token of it."""
    offered = (*tool.offered, *(tool.for_capable if is_capable else ()))
    fields = [f for f in fields_of(tool.arguments) if f.required or f.name in offered]
    parameters = {
        "type": "object",
        "properties": {f.name: _schema(f.type) for f in fields},
        "required": [f.name for f in fields if f.required],
    }
    return ToolSpec(name, tool.description, parameters)


def _schema(kind: object) -> dict[str, Any]:
    return _STEPS if kind == tuple[PlanStep, ...] else {"type": _JSON_TYPES.get(kind, "string")}


@cache
def _specs(*, is_capable: bool) -> list[ToolSpec]:
    names = (name for name in _TOOLS if is_capable or name not in _ONLY_FOR_CAPABLE)
    return [_spec(name, _TOOLS[name], is_capable=is_capable) for name in names]


def definitions(
    extra: Sequence[ToolSpec] = (),
    *,
    is_capable: bool = False,
    may_fetch: bool = True,
    may_check: bool = False,
) -> list[dict[str, Any]]:
    is_offered = {"fetch": may_fetch, "run_check": may_check}
    own = (spec for spec in _specs(is_capable=is_capable) if is_offered.get(spec.name, True))
    return [{"type": "function", "function": asdict(spec)} for spec in (*own, *extra)]


def kind_of(call: ModelCall) -> ToolKind:
    return _TOOLS[call.name].kind if call.name in _TOOLS else "other"


def parse(call: ModelCall, extra: Sequence[ToolSpec]) -> tuple[ModelCall, Action | Malformed]:
    """A model's call, repaired as the history will hold it, and the action that it asks for.

    llama.cpp fails every later request once the history holds arguments that are not JSON.
    """
    foreign = [spec.name for spec in extra]
    name, given = tool_named(call.name, foreign), dict[str, Any]()
    try:
        given = decode(call.arguments)
        if name in foreign:
            action = Foreign(_encode(given), name)
        else:
            name, given = repaired(call.name, given)
            action = _action(name, given, foreign)
    except ValueError as error:
        action = Malformed(str(error))
    return replace(call, name=name, arguments=_encode(given)), action


def _action(name: str, given: dict[str, Any], foreign: Sequence[str]) -> Action | Malformed:
    if name not in _TOOLS:
        names = [*(each["function"]["name"] for each in definitions()), *foreign]
        return Malformed(f"there is no such tool. The tools are {', '.join(names)}")
    known = _TOOLS[name].arguments.__struct_fields__
    if unknown := ", ".join(f"`{key}`" for key in given if key not in known):
        return Malformed(f"{name} does not take {unknown}. It takes {', '.join(known)}")
    try:
        return msgspec.convert(given, _TOOLS[name].arguments, strict=False)
    except msgspec.ValidationError as error:
        return Malformed(f"the arguments are wrong. {error}")


def _encode(arguments: dict[str, Any]) -> str:
    return msgspec.json.encode(arguments).decode()
