"""What the project's own linter finds in an edited file, and did not find before.

A linter's settings can run code, so it runs only in the sandbox, where it can write nothing.
"""

import os
import shlex
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Final

from anyio.to_thread import run_sync
from msgspec import Struct

from ...core.text import one_line
from ...events import SaysoError
from ...patterns import regex
from ...privacy.repository import folders_down, top_of
from ...sandbox.shell import Shell
from ...textfile import read_text

_TIMEOUT_S: Final = 3
_MAX_FINDINGS: Final = 10
_MAX_QUOTED_BYTES: Final = 100_000
"""The old text is passed in a command line, and Linux takes 128 kB in one argument."""
_FINDING: Final = regex(r"(?m)^(?:.*?:| +)(\d+):\d+:? +(\S.*)$")


class _Linter(Struct, frozen=True):
    program: str
    suffixes: tuple[str, ...]
    settings: tuple[str, ...]
    """Globs for the files that show that a project uses it."""
    options: str
    from_stdin: str


_LINTERS: Final = (
    _Linter(
        "ruff",
        (".py", ".pyi"),
        ("ruff.toml", ".ruff.toml"),
        "check --no-fix --no-cache --force-exclude --quiet --output-format concise",
        "--stdin-filename",
    ),
    _Linter(
        "eslint",
        (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx"),
        ("eslint.config.*", ".eslintrc*"),
        "--no-color",
        "--stdin --stdin-filename",
    ),
)


class Linters:
    """One try's linters. One that proves slow is not run again."""

    def __init__(self) -> None:
        self._slow: set[str] = set()

    async def new_findings(self, shell: Shell, file: Path, old: str) -> list[str]:
        linter = next((each for each in _LINTERS if file.suffix in each.suffixes), None)
        quoted = shlex.quote(old)
        if not linter or linter.program in self._slow or len(quoted.encode()) > _MAX_QUOTED_BYTES:
            return []
        start = await run_sync(_command, linter, shell, file)
        if not (start and await shell.is_sandboxed()):
            return []
        folder, program, name = *start, shlex.quote(str(file))
        now = await self._run(shell, linter, f"{folder}; {program} {name}") or []
        before: list[tuple[str, str]] | None = []
        if now and old:
            line = f"{folder}; printf %s {quoted} | {program} {linter.from_stdin} {name}"
            before = await self._run(shell, linter, line)
        if before is None:
            return []
        new = Counter(_gist(text) for _, text in now) - Counter(_gist(text) for _, text in before)
        # Of findings that read alike, one on the same line as before is taken for the old one.
        lines: list[str] = []
        for number, text in sorted(now, key=lambda finding: finding in before):
            if new[_gist(text)] > 0:
                new[_gist(text)] -= 1
                lines.append(f"line {number}: {one_line(text, 200)}")
        return [f"[New from {linter.program}:]", *lines[:_MAX_FINDINGS]] if lines else []

    async def _run(self, shell: Shell, linter: _Linter, line: str) -> list[tuple[str, str]] | None:
        ran = await shell.run(line, _TIMEOUT_S, access="read")
        if ran.exit_code is None:
            self._slow.add(linter.program)
        return _FINDING.findall(ran.output) if ran.exit_code in (0, 1) else None


def _gist(finding: str) -> str:
    """A finding less its numbers and padding, which change as lines move."""
    return "".join(each for each in finding if not (each.isdigit() or each.isspace()))


def _command(linter: _Linter, shell: Shell, file: Path) -> tuple[str, str] | None:
    """The `cd` and the command for a linter, if the project is set up for it and has it."""
    folders = folders_down(top_of(shell.root) or shell.root, file.parent)[::-1]
    if not (home := next((each for each in folders if _is_set_up(linter, each)), None)):
        return None
    own = (str(each / name) for each in folders for name in (".venv/bin", "node_modules/.bin"))
    path = os.pathsep.join([*own, shell.environ.get("PATH", "")])
    if not (program := shutil.which(linter.program, path=path)):
        return None
    return f"cd -- {shlex.quote(str(home))} || exit 2", f"{shlex.quote(program)} {linter.options}"


def _is_set_up(linter: _Linter, folder: Path) -> bool:
    with suppress(OSError, SaysoError):
        is_named = any(any(folder.glob(glob)) for glob in linter.settings)
        return is_named or f"[tool.{linter.program}" in read_text(folder / "pyproject.toml")
    return False
