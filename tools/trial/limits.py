"""Binding a copy by the limits that bind the project today, whatever the old commit held.

Today's rules judge each old path as if it were in the project, under its old name and its present
one. The verdicts go into a `.sayso.toml` above the copy, which nothing that runs there can change.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Final

import tomlkit

from ...config import Config, Home, load_config
from ...config.loader import REPOSITORY_FILE, read_subfolders
from ...privacy import Privacy
from ...privacy.view import View
from .dependencies import is_inside
from .history import ProjectHistory

_LINKS: Final = "private"
"""A folder of links to today's private files, so that their text is withheld from old ones too."""


def config_of(home: Home, history: ProjectHistory) -> Config:
    return load_config(home.config, history.root, earlier=[history.start])


def bind_copy(
    home: Home,
    history: ProjectHistory,
    copy: Path,
    names: dict[str, str],
    alone: str | None,
    code: Collection[str],
) -> None:
    """`names` gives today's path for each file of the copy. Only the agent `alone` may run.

    `code` is what the fix touched. If that has moved away since, an ignore rule is not about it.
    """
    config, root = config_of(home, history), history.root
    hidden = (root / os.path.expanduser(name) for name in config.settings.sandbox.hidden)  # noqa: PTH111
    privacy = Privacy(str(root), config.private, lambda: map(os.path.realpath, hidden))
    files = privacy.limits_files()
    subfolders, unreadable = read_subfolders(config, files)
    privacy.bind([*subfolders, *unreadable], alone)

    (links := copy.with_name(_LINKS)).mkdir()
    for number, path in enumerate(privacy.look().private):
        (links / f"{number}-{path.name}"[:60]).symlink_to(path)
    private = [old for old, new in names.items() if any(map(privacy.is_private, (old, new)))]
    others = [name for name in config.settings.agents if alone not in (None, name)]
    limits = {
        "local_only": config.settings.local_only,
        "privacy": {
            "private": [f"/{_LINKS}/*", *(_pattern(f"{copy.name}/{path}") for path in private)],
            "deny_agents": [*config.policy.deny_agents, *others],
        },
    }
    copy.with_name(REPOSITORY_FILE).write_text(tomlkit.dumps(limits), "utf-8")  # pyright: ignore[reportUnknownMemberType]

    # These can also keep a local agent out of a subfolder, which no list of private files does.
    _copy_over((file for file in files if root in file.parent.parents), root, copy)
    view = View(privacy)
    view.refresh()
    moved = {old for old in code if not os.path.lexists(root / names.get(old, old))}
    _ignore([old for old, new in names.items() if not (view.holds(new) or old in moved)], copy)


def _copy_over(files: Iterable[Path], root: Path, copy: Path) -> None:
    for file in files:
        target = copy / file.relative_to(root)
        if target.parent.is_dir() and is_inside(target.parent, copy):
            target.unlink(missing_ok=True)
            shutil.copyfile(file, target)


def _ignore(paths: Collection[str], copy: Path) -> None:
    """Take files out of the view. The nearest `.gitignore` has the last word on each."""
    for path in paths:
        if (rules := (copy / path).with_name(".gitignore")).is_symlink():
            rules.unlink()
        with rules.open("a", encoding="utf-8") as file:
            file.write(f"\n{_pattern(Path(path).name)}\n")


def _pattern(path: str) -> str:
    """A `.gitignore` line for one path. A character that cannot be written is a wildcard."""
    escaped = re.sub(r"[\\*?\[\]]", r"\\\g<0>", path)
    return "/" + re.sub("[\0- \x7f\ud800-\udfff]", "?", escaped)
