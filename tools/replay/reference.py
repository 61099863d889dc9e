"""The event reference and the JSON Schema of an exported line, both made from the types."""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Final, TypeAlias

import msgspec

from ...events import entries, policy, stored, values
from ...events.codec import EVENT_TYPES, content_fields

Schema: TypeAlias = dict[str, Any]

COMMAND: Final = "python -m sayso.tools.replay.reference docs"

_HASH: Final = "^[0-9a-f]{64}$"
_ENVELOPE: Final[dict[str, Schema]] = {
    "seq": {"type": "integer", "minimum": 1, "description": "Its place in the log, from 1."},
    "at": {"type": "string", "description": "UTC, in ISO 8601."},
    "turn": {"type": "integer", "minimum": 0, "description": "From 1; 0 outside any turn."},
    "type": {"type": "string", "description": "One of the events below, or a later version's."},
    "digest": {
        "anyOf": [{"type": "string", "pattern": _HASH}, {"type": "null"}],
        "description": "Binds the content to the chain. Null if the event has none.",
    },
    "hash": {"type": "string", "pattern": _HASH, "description": "Its link in the chain."},
    "salt": {"type": "string", "description": "Present only with `content`."},
    "content": {"type": "object", "description": "The free text, unless erased or left out."},
}

_INTRODUCTION: Final = f"""\
# Events

<!-- Made by `{COMMAND}`. Edit the types, not this file. -->

Everything that a [log](log.md) can say. A line of a JSONL export holds its event's own fields and
those below; [events.schema.json](events.schema.json) is its JSON Schema. A field marked *content*
is inside the line's `content`, and can be erased.
"""


def documents() -> dict[str, str]:
    """The text of each file, by name."""
    schema = json.dumps(line_schema(), indent=2, ensure_ascii=False)
    return {"events.md": "\n".join(_reference()), "events.schema.json": f"{schema}\n"}


def line_schema() -> Schema:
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
    for owner, name, note in _field_notes():
        if owner in definitions:
            definitions[owner]["properties"][name]["description"] = note
    return definitions


def _field_notes() -> Iterator[tuple[str, str, str]]:
    """Python drops the docstrings of fields, so they are read from the source."""
    for module in (entries, policy, stored, values):
        nodes = ast.parse(inspect.getsource(module)).body
        for cls in (node for node in nodes if isinstance(node, ast.ClassDef)):
            for pair in pairwise(cls.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(note))):
                        yield cls.name, name, " ".join(note.split())
                    case _:
                        pass


def _reference() -> Iterator[str]:
    definitions = _definitions()
    yield _INTRODUCTION
    yield _table(_ENVELOPE)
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
        yield _table(definition["properties"], content)


def _table(fields: dict[str, Schema], content: tuple[str, ...] = ()) -> str:
    lines = ["| Field | Type | Notes |", "|---|---|---|"]
    for name, schema in fields.items():
        notes = f"{'*Content.*' if name in content else ''} {schema.get('description', '')}"
        lines.append(f"| `{name}` | {_type_text(schema)} | {notes.strip()} |")
    return "\n".join(lines) + "\n"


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
        sys.exit(f"Name the folder to write to, as in `{COMMAND}`.")
    for filename, text in documents().items():
        Path(sys.argv[1], filename).write_text(text, encoding="utf-8")
