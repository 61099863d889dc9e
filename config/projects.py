"""The rules under `[projects."FOLDER"]` in the user's config: reading, adding and removing them."""

import os
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final, TypeAlias

from msgspec.structs import replace

from ..events import ProjectRule, RequestKind
from .editing import edit_table, spelling
from .settings import ProjectSettings, Settings
from .toml import convert, parse_table

_LISTS: Final[dict[RequestKind, str]] = {
    "shell": "commands",
    "tool": "tools",
    "port": "ports",
    "folder": "writable",
    "read": "readable",
    "write": "editable",
}
"""The key that lists each kind of rule. The rule for git is a switch."""

_Editable: TypeAlias = MutableMapping[str, Any]


def rules_in(settings: Settings, root: Path) -> tuple[ProjectRule, ...]:
    """The rules of the project in exactly this folder. One above may hold strangers' clones."""
    tables = (table for name, table in settings.projects.items() if _names(name, root))
    return tuple(dict.fromkeys(rule for table in tables for rule in _rules(table, root)))


def add_rules(path: Path, root: Path, rules: Sequence[ProjectRule]) -> None:
    _change(path, root, partial(_add, root, rules), lambda old: old | set(rules))


def remove_rule(path: Path, root: Path, rule: ProjectRule) -> None:
    _change(path, root, partial(_remove, root, rule), lambda old: old - {rule})


def _names(name: str, root: Path) -> bool:
    return os.path.realpath(os.path.expanduser(name)) == os.path.realpath(root)  # noqa: PTH111


def _rules(table: ProjectSettings, root: Path) -> Iterator[ProjectRule]:
    for kind, key in _LISTS.items():
        yield from (_rule(kind, entry, root) for entry in getattr(table, key))
    if table.git:
        yield ProjectRule("git")


def _rule(kind: RequestKind, entry: str | int, root: Path) -> ProjectRule:
    if kind in ("folder", "read", "write"):
        # No symlink is followed, since a command could have made it.
        entry = os.path.normpath(root / os.path.expanduser(str(entry)))  # noqa: PTH111
    return ProjectRule(kind, str(entry))


def _change(
    path: Path,
    root: Path,
    edit: Callable[[_Editable], None],
    expected: Callable[[set[ProjectRule]], set[ProjectRule]],
) -> None:
    """Edit the `projects` table, and save the file only if just that has changed, as `expected`."""

    def read(text: str) -> tuple[set[ProjectRule], Settings]:
        settings = convert(parse_table(text, path), Settings, path)
        others = {name: each for name, each in settings.projects.items() if not _names(name, root)}
        return set(rules_in(settings, root)), replace(settings, projects=others)

    def is_right(old: str, new: str) -> bool:
        rules, rest = read(old)
        return read(new) == (expected(rules), rest)

    edit_table(path, "projects", edit, is_right)


def _add(root: Path, rules: Sequence[ProjectRule], projects: _Editable) -> None:
    name = next((each for each in projects if _names(each, root)), None)
    table: _Editable = projects[name] if name else {}
    for rule in rules:
        key = spelling(table, _LISTS.get(rule.kind, "git"))
        entry = int(rule.scope) if rule.kind == "port" else rule.scope
        if rule.kind == "git":
            table[key] = True
        elif key not in table:
            table[key] = [entry]
        elif entry not in table[key]:
            table[key].append(entry)
    if not name:  # Only now, as tomlkit may store a copy.
        projects[str(root)] = table


def _remove(root: Path, rule: ProjectRule, projects: _Editable) -> None:
    for table in [projects[name] for name in projects if _names(name, root)]:
        if (key := spelling(table, _LISTS.get(rule.kind, "git"))) not in table:
            continue
        if rule.kind == "git":
            table[key] = False
            continue
        for index in reversed(range(len(entries := table[key]))):
            if _rule(rule.kind, entries[index], root) == rule:
                del entries[index]
