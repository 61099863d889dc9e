"""The model's six tools. Each struct is a tool's definition, and checks its arguments. No I/O."""

from collections.abc import Sequence
from typing import Annotated, Any, Final, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from ..core.handoff import ToolSpec
from ..core.text import one_line
from ..events import ToolKind
from .reply import Call

_Text: TypeAlias = Annotated[str, Meta(min_length=1)]
_Lines: TypeAlias = Annotated[int, Meta(ge=0)] | None


class ReadFile(Struct, frozen=True):
    path: str
    offset: _Lines = None
    limit: _Lines = None


class Search(Struct, frozen=True):
    pattern: _Text


class EditFile(Struct, frozen=True):
    path: _Text
    old: str
    new: str


class WriteFile(Struct, frozen=True):
    path: _Text
    content: str


class RunShell(Struct, frozen=True):
    command: _Text
    network: bool = False


class Escalate(Struct, frozen=True):
    reason: str


class Foreign(Struct, frozen=True):
    """A call to a tool of an MCP server, which checks the arguments itself."""

    arguments: str
    name: str


class Malformed(Struct, frozen=True):
    why: str


Action: TypeAlias = ReadFile | Search | EditFile | WriteFile | RunShell | Escalate | Foreign


class _Tool(Struct, frozen=True):
    arguments: type[Action]
    kind: ToolKind
    description: str


_TOOLS: Final = {
    "read_file": _Tool(
        ReadFile, "read", "Read a file or list a folder. offset and limit count lines, from 1."
    ),
    "search": _Tool(Search, "search", "Find lines in the project that match a regex."),
    "edit_file": _Tool(EditFile, "edit", "Replace old, which must occur exactly once, with new."),
    "write_file": _Tool(WriteFile, "edit", "Create a file, or replace all of it."),
    "shell": _Tool(
        RunShell,
        "execute",
        "Run a shell command in the project. network asks the user for internet access.",
    ),
    "escalate": _Tool(Escalate, "other", "Give the task up to a stronger agent, and say why."),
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


def kind_of(call: Call) -> ToolKind:
    return _TOOLS[call.name].kind if call.name in _TOOLS else "other"


def parse(call: Call, extra: Sequence[ToolSpec]) -> tuple[str, Action | Malformed]:
    """The arguments as the history will hold them, and what the call asks for.

    llama.cpp fails every later request once the history holds arguments that are not JSON.
    """
    try:
        given = msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])
    except (ValueError, RecursionError):
        wrong = f"the arguments are not a valid JSON object: {one_line(call.arguments, 200)}"
        return "{}", Malformed(wrong)
    arguments = msgspec.json.encode(given).decode()
    if call.name not in _TOOLS:
        foreign = [spec.name for spec in extra]
        if call.name in foreign:
            return arguments, Foreign(arguments, call.name)
        names = ", ".join([*_TOOLS, *foreign])
        return arguments, Malformed(f"there is no such tool. The tools are {names}")
    try:
        return arguments, msgspec.convert(given, _TOOLS[call.name].arguments, strict=False)
    except msgspec.ValidationError as error:
        return arguments, Malformed(f"the arguments are wrong. {error}")
