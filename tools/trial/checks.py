"""The command that judges a past bug, made to run the laid-out code and the commit's tests."""

import json
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from ...patterns import regex
from .candidates import Fix, is_test_module
from .dependencies import environment_in

TESTS: Final = "{tests}"
"""Stands in a check for the commit's test files."""

_TAKES_FILES: Final = regex(
    r"((uv|poetry|pdm) run |npx |\S*python[\d.]* (-B )?-m )?"
    r"(\S*/)?(pytest|unittest|jest|vitest run|mocha|node --test)( -[a-zA-Z]+| --[\w-]+=\S+)*"
)
_NODE_RUNNERS: Final = {
    "vitest": "node_modules/.bin/vitest run",
    "jest": "node_modules/.bin/jest",
    "mocha": "node_modules/.bin/mocha --exit",
}
_LOADERS: Final = ("-r", "--require", "--import", "--loader", "--config", "--ui")


def narrowed(configured: str) -> str:
    """A configured check, for the commit's tests alone if it is a runner that names no files."""
    return f"{configured} {TESTS}" if _TAKES_FILES.fullmatch(configured) else configured


def check_for(fix: Fix, copy: Path, project: Path, template: str | None) -> str | None:
    """The check for a fix that is laid out in `copy`. None if there is no telling what to run."""
    tests = [path for path in fix.tests if is_test_module(path) and (copy / path).is_file()]
    python_tests = [path for path in tests if path.endswith(".py")]
    imports = ":".join(_import_folders(fix, copy))
    if template is not None:
        if TESTS in template and not tests:
            return None
        return _exports(copy, imports) + template.replace(TESTS, _quoted(tests))
    if python_tests:
        prefix = f"PYTHONPATH={shlex.quote(imports)} " if imports not in ("", ".") else ""
        return f"{prefix}{_python_runner(copy)} {_quoted(python_tests)}"
    if tests and (project / "package.json").is_file():
        return _node_check(copy, project, _quoted(tests))
    return None


def _quoted(paths: list[str]) -> str:
    return shlex.join(f"./{path}" if path.startswith("-") else path for path in paths)


def _import_folders(fix: Fix, copy: Path) -> Iterator[str]:
    """The folders that Python must search before an editable install of the working tree."""
    found: dict[str, None] = {}
    for source in (Path(path) for path in fix.sources if path.endswith(".py")):
        packages = [up for up in source.parents[:-1] if (copy / up / "__init__.py").is_file()]
        if source.parts[0] == "src" and Path("src") not in packages:
            found["src"] = None
        else:
            found[str((packages[-1] if packages else source).parent)] = None
    yield from found


def _exports(copy: Path, imports: str) -> str:
    """The shell line that lets any check find the laid-out code and the project's programs."""
    variables: list[str] = []
    if imports:
        folders = (f'"$PWD"/{shlex.quote(each)}' for each in imports.split(":"))
        variables.append(f"PYTHONPATH={':'.join(folders)}${{PYTHONPATH:+:$PYTHONPATH}}")
    if environment := environment_in(copy):
        # Or uv would install the copy into the project's environment.
        variables += [f'PATH="$PWD/{environment.name}/bin:$PATH"', "UV_NO_SYNC=1"]
    return f"export {' '.join(variables)}; " if variables else ""


def _python_runner(copy: Path) -> str:
    if environment := environment_in(copy):
        python = f"{environment.name}/bin/python"
        has_pytest = any(environment.glob("lib/*/site-packages/pytest"))
        has_pytest |= (environment / "bin/pytest").exists()
    else:
        python = "python" if shutil.which("python") else "python3"
        has_pytest = _imports_pytest(python)
        if not has_pytest and shutil.which("pytest"):
            return "pytest -q"
    return f"{python} -m pytest -q" if has_pytest else f"{python} -m unittest"


def _imports_pytest(python: str) -> bool:
    """Asks the user's own Python, away from the copy, so that no old code runs."""
    probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('pytest'))"
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run([python, "-c", probe], cwd="/", capture_output=True, timeout=20)
        return done.returncode == 0
    return False


def _node_check(copy: Path, project: Path, tests: str) -> str:
    """Today's runner, since that is the one installed, with the set-up files of the old script."""
    today, then = _test_script(project), _test_script(copy)
    loaders = shlex.join(_loaders_in(then))
    for name, runner in _NODE_RUNNERS.items():
        if name in today:
            return " ".join(filter(None, [runner, loaders if name in then else "", tests]))
    if "--test" in today or not today:
        return " ".join(
            filter(None, ["node", loaders if "--test" in then else "", "--test", tests])
        )
    return "npm test"


def _test_script(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        script: str = json.loads((folder / "package.json").read_bytes())["scripts"]["test"]
        return shlex.split(script or "")
    return []


def _loaders_in(script: list[str]) -> Iterator[str]:
    for word, following in zip(script, [*script[1:], ""], strict=False):
        if word in _LOADERS:
            yield from (word, following)
        elif word.partition("=")[0] in _LOADERS or word.startswith("--experimental-"):
            yield word
