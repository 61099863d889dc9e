"""`make docs`: writes the manual's references from the code. No command imports this.

A page is written by hand, apart from what stands between its two marks.
"""

import ast
import inspect
import json
import sqlite3
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, Final, Literal, TypeAlias, get_args, get_origin, get_type_hints

import msgspec
from typer.main import get_command

from ..config import agents as agent_tables
from ..config import mcp, settings
from ..core.words.explanation import Sentence
from ..events import consent_events, policy, session_events, values, work_events
from ..events.codec import EVENT_TYPES, content_fields
from ..store.schema import TABLES
from ..tools.replay import ledger, sent, show, sources, stats, totals, whatif
from ..tools.replay.exposure.survey import ExposedFile
from .main import _app  # pyright: ignore[reportPrivateUsage]

_BEGIN: Final = "<!-- Made by `make docs`. Edit the code, not this part. -->\n"
_END: Final = "<!-- End of the part that is made. -->\n"
Schema: TypeAlias = dict[str, Any]

_HASH: Final = "^[0-9a-f]{64}$"
_ENVELOPE: Final[dict[str, Schema]] = {
    "seq": {"type": "integer", "minimum": 1, "description": "The event's place, from 1."},
    "at": {"type": "string", "description": "UTC, in ISO 8601."},
    "turn": {"type": "integer", "minimum": 0, "description": "From 1; 0 outside any turn."},
    "type": {"type": "string", "description": "One of the events below, or a later version's."},
    "digest": {
        "anyOf": [{"type": "string", "pattern": _HASH}, {"type": "null"}],
        "description": "Binds the content to the chain. Null if the event has none.",
    },
    "hash": {"type": "string", "pattern": _HASH, "description": "The link in the chain."},
    "salt": {"type": "string", "description": "Present only with `content`."},
    "content": {"type": "object", "description": "The free text, unless erased or left out."},
}
_CONFIG_TABLES: Final = {
    "`[[rules]]`": settings.RuleSettings,
    "`[router]`": settings.RouterSettings,
    "`[privacy]`": settings.PrivacySettings,
    "`[sandbox]`": settings.SandboxSettings,
    '`[projects."FOLDER"]`': settings.ProjectSettings,
    "`[mcp.NAME]`": mcp.McpSettings,
    "`[[hooks]]`": settings.HookSettings,
    "`[telegram]`": settings.TelegramSettings,
    "`[acp]`": settings.AcpSettings,
    "`[python]`": settings.PythonSettings,
    "`[archive]`": settings.ArchiveSettings,
    "`.sayso.toml`": settings.RepositorySettings,
    "`policy.toml`": settings.PolicySettings,
}
_JSON_OUTPUTS: Final[dict[str, dict[str, type[msgspec.Struct]]]] = {
    "list": {"": sources.Summary},
    "why": {"": Sentence},
    "whatif": {"": whatif.TurnComparison, "was[], would[]": whatif.PlannedStep},
    "show --at": {
        "": show.StateSnapshot,
        "conversation": show.ConversationSize,
        "past_approvals[]": show.PastApproval,
    },
    "ledger": {"": ledger.LedgerRow},
    "stats": {
        "": stats.Stats,
        "destinations[]": totals.Total,
        "agents[]": stats.AgentStats,
        "ways[]": stats.WayStats,
        "origins[]": stats.OriginStats,
    },
    "sent": {"": sent.SentRow},
    "exposure": {"": ExposedFile},
}
"""For each replay command, the type of its JSON and of the fields that are objects."""


def documents(folder: Path) -> dict[Path, str]:
    """The text that each generated file of the manual should have."""
    parts = {
        "commands.md": _command_reference(),
        "configuration.md": config_reference(),
        "events.md": event_reference(),
        "log.md": log_reference(),
    }
    texts = {folder / "events.schema.json": schema_text()}
    for name, part in parts.items():
        before, rest = (folder / name).read_text(encoding="utf-8").split(_BEGIN)
        texts[folder / name] = "\n".join([before + _BEGIN, *part, _END + rest.split(_END)[1]])
    return texts


def _command_reference() -> Iterator[str]:
    commands = dict(_commands("sayso", get_command(_app(""))))
    parameters = {name: list(_parameters(command)) for name, command in commands.items()}
    # What several commands take in the same sense is explained once.
    every = [row for rows in parameters.values() for row in rows]
    shared = [row for row in dict.fromkeys(every) if every.count(row) > 2]
    for name, command in commands.items():
        yield f"### `{name}`\n"
        own = [row for row in parameters[name] if row not in shared]
        others = ", ".join(row[0] for row in parameters[name] if row in shared)
        takes = f" [{'Also takes' if own else 'Takes'}](#shared-options) {others}."
        yield f"{' '.join(command.help.split())}{takes if others else ''}\n"
        if own:
            yield "".join(f"- {usage}: {meaning}\n" for usage, meaning in own)
    yield "### Shared options\n"
    yield "".join(f"- {usage}: {meaning}\n" for usage, meaning in shared)


# typer keeps the types of its commands and parameters private, hence `Any`.
def _commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    children: dict[str, Any] = getattr(command, "commands", {})
    if not children or command.invoke_without_command:
        yield name, command
    for word, child in children.items():
        yield from _commands(f"{name} {word}", child)


def _parameters(command: Any) -> Iterator[tuple[str, str]]:
    for each in command.params:
        if each.hidden:
            continue
        meaning: str = each.help or ""
        hint = get_type_hints(command.callback)[each.name]
        literals = (part for part in (hint, *get_args(hint)) if get_origin(part) is Literal)
        choices = "|".join(choice for part in literals for choice in get_args(part))
        value = each.metavar or choices or each.name.upper()
        if each.param_type_name == "argument":
            yield f"`{value}`", meaning
            continue
        usage = ", ".join(each.opts) + ("" if each.is_flag else f" {value}")
        if each.required:
            meaning += " Required."
        elif each.default:
            meaning += f" Default: `{each.default}`."
        yield f"`{usage}`", meaning


def log_reference() -> Iterator[str]:
    for command, shapes in _JSON_OUTPUTS.items():
        yield f"### `replay {command}`\n"
        for field, cls in shapes.items():
            if field:
                yield f"In `{field}`: {cls.__doc__ or ''}".rstrip() + "\n"
            yield _table(("Field", "Meaning"), _json_fields(cls))
    yield "## The tables of a log\n"
    query = """SELECT m.name, group_concat(c.name, ', ')
        FROM sqlite_master m, pragma_table_info(m.name) c GROUP BY m.rowid"""
    with closing(sqlite3.connect(":memory:")) as db:
        yield _table(("Table", "Columns"), db.executescript(TABLES).execute(query))


def _json_fields(cls: type[msgspec.Struct]) -> Iterator[tuple[str, str]]:
    found = _field_notes(sys.modules[cls.__module__])
    notes = {name: note for owner, name, note in found if owner == cls.__name__}
    yield ", ".join(f"`{name}`" for name in cls.__annotations__ if name not in notes), ""
    yield from ((f"`{name}`", note) for name, note in notes.items())


def config_reference() -> Iterator[str]:
    head = ("Key", "Type", "Default", "Meaning")
    notes = {
        (owner, name): note
        for module in (settings, agent_tables, mcp)
        for owner, name, note in _field_notes(module)
    }

    def keys(cls: type[msgspec.Struct]) -> Iterator[tuple[str, str, str, str]]:
        _, definitions = msgspec.json.schema_components([cls])
        for field in msgspec.structs.fields(cls):
            schema = definitions[cls.__name__]["properties"][field.name]
            found = (notes.get((owner.__name__, field.name)) for owner in cls.__mro__)
            note = next(filter(None, found), "")
            if note or not _has_own_section(cls, field.name):
                yield f"`{field.name}`", _toml_type(schema), _default_text(field), note

    yield "### Top level\n"
    yield _table(head, keys(settings.Settings))
    kinds: dict[tuple[str, ...], list[str]] = {}
    agents = get_args(agent_tables.AgentSettings)
    for agent in agents:
        for row in keys(agent):
            kinds.setdefault(row, []).append(f"`{agent.__struct_config__.tag}`")
    groups: dict[str, list[tuple[str, ...]]] = {}
    for row, tags in kinds.items():
        groups.setdefault("all" if len(tags) == len(agents) else ", ".join(tags), []).append(row)
    yield "### `[agents.NAME]`\n"
    rows = (
        ("" if index else tags, *row)
        for tags, group in groups.items()
        for index, row in enumerate(group)
    )
    yield _table(("`kind`", *head), rows)
    for title, cls in _CONFIG_TABLES.items():
        yield f"### {title}\n"
        yield _table(head, keys(cls))


def _table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    head = list(head)
    return line(head) + "|---" * len(head) + "|\n" + "".join(map(line, rows))


def _has_own_section(cls: type[msgspec.Struct], key: str) -> bool:
    names = {title.strip("`[]").removesuffix(".NAME") for title in _CONFIG_TABLES}
    return cls is settings.Settings and key in {"agents", *names}


def _toml_type(schema: Schema) -> str:
    if "anyOf" in schema:
        return " or ".join(_toml_type(each) for each in schema["anyOf"] if each != {"type": "null"})
    if "enum" in schema:
        return ", ".join(f'`"{value}"`' for value in schema["enum"])
    kind: str = schema.get("type", "object")
    return {"object": "table", "array": "list"}.get(kind, kind)


def _default_text(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return "required"
    default: object = field.default
    if default in (None, (), msgspec.NODEFAULT) or isinstance(default, msgspec.Struct):
        return ""
    return f"`{json.dumps(default)}`"


def schema_text() -> str:
    return json.dumps(_line_schema(), indent=2, ensure_ascii=False) + "\n"


def _line_schema() -> Schema:
    definitions = _definitions()
    for cls in EVENT_TYPES.values():
        if names := content_fields(cls):
            fields = definitions[cls.__name__]["properties"]
            content = {name: fields.pop(name) for name in names}
            fields["content"] = {"type": "object", "properties": content}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A line of a sayso export",
        "type": "object",
        "properties": _ENVELOPE,
        "required": ["seq", "at", "turn", "type", "digest", "hash"],
        "dependentRequired": {"salt": ["content"], "content": ["salt"]},
        # Conditions rather than a choice, so that the events of a later version are valid too.
        "allOf": [
            {
                "if": {"properties": {"type": {"const": tag}}},
                "then": {"$ref": f"#/$defs/{cls.__name__}"},
            }
            for tag, cls in EVENT_TYPES.items()
        ],
        "$defs": definitions,
    }


def _definitions() -> dict[str, Schema]:
    _, definitions = msgspec.json.schema_components(EVENT_TYPES.values())
    for definition in definitions.values():
        if "description" in definition:
            definition["description"] = " ".join(definition["description"].split())
    modules = consent_events, policy, session_events, values, work_events
    for owner, name, note in _field_notes(*modules):
        if owner in definitions:
            definitions[owner]["properties"][name]["description"] = note
    return definitions


def _field_notes(*modules: ModuleType) -> Iterator[tuple[str, str, str]]:
    """The class, name and docstring of each field, read from the source since Python drops them."""
    for module in modules:
        nodes = ast.parse(inspect.getsource(module)).body
        for cls in (node for node in nodes if isinstance(node, ast.ClassDef)):
            for pair in pairwise(cls.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(note))):
                        yield cls.name, name, " ".join(note.split())
                    case _:
                        pass


def event_reference() -> Iterator[str]:
    definitions = _definitions()
    yield _fields(_ENVELOPE)
    yield "## Event types\n"
    for tag, cls in EVENT_TYPES.items():
        definition = definitions.pop(cls.__name__)
        del definition["properties"]["type"]
        yield from _section(f"`{tag}`", definition, content_fields(cls))
    yield "## Values\n"
    for name in sorted(definitions):
        yield from _section(name, definitions[name])


def _section(title: str, definition: Schema, content: tuple[str, ...] = ()) -> Iterator[str]:
    yield f"### {title}\n"
    if "description" in definition:
        yield f"{definition['description']}\n"
    if definition["properties"]:
        yield _fields(definition["properties"], content)


def _fields(fields: dict[str, Schema], content: tuple[str, ...] = ()) -> str:
    """A list of fields for the manual, in which those with no note share one line."""
    plain: list[str] = []
    noted: list[str] = []
    for name, schema in fields.items():
        field = f"`{name}` ({_type_text(schema)}{', *content*' if name in content else ''})"
        if "description" in schema:
            noted.append(f"{field}: {schema['description']}")
        else:
            plain.append(field)
    return "".join(f"- {line}\n" for line in (", ".join(plain), *noted) if line)


def _type_text(schema: Schema) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(sorted(map(_type_text, schema["anyOf"]), key="null".__eq__))
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if "items" in schema:
        return f"list of {_type_text(schema['items'])}"
    if "additionalProperties" in schema:
        return f"map of {_type_text(schema['additionalProperties'])}"
    return schema["type"]


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit("Name the folder to write to, or run `make docs`.")
    for path, text in documents(Path(sys.argv[1])).items():
        path.write_text(text, encoding="utf-8")
