"""`make docs`: writes the manual's references from the code. No command imports this.

A page is written by hand, apart from what stands between its two marks.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, Literal, get_args, get_origin, get_type_hints

from typer.main import get_command

from ..tools.reference import config_reference, event_reference, log_reference, schema_text
from .main import _app  # pyright: ignore[reportPrivateUsage]

_BEGIN: Final = "<!-- Made by `make docs`. Edit the code, not this part. -->\n"
_END: Final = "<!-- End of the part that is made. -->\n"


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


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_dir():
        sys.exit("Name the folder to write to, or run `make docs`.")
    for path, text in documents(Path(sys.argv[1])).items():
        path.write_text(text, encoding="utf-8")
