"""Laying a past bug out in a temporary folder: the parent's files under the fix's tests."""

import os
import stat
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from anyio.to_thread import run_sync

from ...config import Home
from .candidates import Fix
from .dependencies import copy_built_files, in_sight, lend_dependencies
from .history import ProjectHistory, TreeFile
from .limits import bind_copy


@asynccontextmanager
async def laid_out(
    home: Home, history: ProjectHistory, fix: Fix, *, fixed: bool = False, alone: str | None = None
) -> AsyncGenerator[Path]:
    """A folder that holds the bug, or with `fixed` its real fix, and no git history.

    With `alone`, every other agent is denied there.
    """

    def fill() -> list[Path]:
        parent, after = f"{fix.commit}^", history.files(fix.commit)
        taken = {*fix.tests, *(fix.sources if fixed else ())}
        files = {path: file for path, file in history.files(parent).items() if path not in taken}
        files |= {path: file for path, file in after.items() if path in taken}
        _write(history, dict(sorted(files.items())), copy)
        renamed = history.new_names(fix.commit)
        paths = [*files, *copy_built_files(history, copy)]
        names = {path: renamed.get(path, path) for path in paths}
        bind_copy(home, history, copy, names, alone, (*fix.sources, *fix.tests))
        return lend_dependencies(history, copy, files)

    with TemporaryDirectory(prefix="sayso-trial-", ignore_cleanup_errors=True) as outer:
        (copy := Path(outer).resolve() / "project").mkdir()
        with in_sight(await run_sync(fill)):
            yield copy


def _write(history: ProjectHistory, files: Mapping[str, TreeFile], copy: Path) -> None:
    """Every folder is made before any link, so that nothing is written through one."""
    for path in files:
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
    contents = history.contents([file.blob for file in files.values()])
    for (path, file), content in zip(files.items(), contents, strict=True):
        if os.path.lexists(target := copy / path):  # Its name differs from another only in case.
            continue
        if stat.S_ISLNK(file.mode):
            target.symlink_to(os.fsdecode(content))
        else:
            target.write_bytes(content)
            target.chmod(stat.S_IMODE(file.mode) & 0o755 | 0o600)
