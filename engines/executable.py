"""Finding the program that an agent or an MCP server names, and the files that it runs from."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path


def find_program(argv: Sequence[str], env: Mapping[str, str], root: Path) -> str | None:
    """A command's absolute path, if it is installed. `env` is added to the environment.

    A workspace is not trusted to supply a program, so a bare name is never looked up in a relative
    entry of PATH. A path such as `./fixer` is the user's own order to run the workspace's file.
    """
    program = os.path.expanduser(argv[0])  # noqa: PTH111 (Path would drop a leading "./")
    if os.sep in program:
        return shutil.which(str(root / program))
    return shutil.which(program, path=absolute_path({**os.environ, **env}))


def absolute_path(env: Mapping[str, str]) -> str:
    """PATH without its relative entries, which would lead into the workspace."""
    return os.pathsep.join(filter(os.path.isabs, os.get_exec_path(env)))


def runs_from(argv: Sequence[str], env: Mapping[str, str], root: Path) -> Iterator[Path]:
    """The paths that a command needs: its own PATH, its program, scripts and interpreters."""
    yield from filter(Path.is_absolute, map(Path, env.get("PATH", "").split(os.pathsep)))
    given = (root / word for word in argv[1:])
    for file in filter(os.path.isfile, (Path(find_program(argv, env, root) or root), *given)):
        # A script tends to need what lies beside it.
        yield from (file, file.resolve().parent)
        with suppress(OSError), file.open("rb") as script:
            if line := re.match(rb"#! *(/[^\s\0]+)", script.read(4_096)):
                yield Path(os.fsdecode(line[1]))
