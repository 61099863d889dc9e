"""The files by which a check measures, and what they hold in a control run.

A pass proves a fix only if it still holds without the attempt's edits to existing tests, runner
settings and build files. Taking back too much costs a right fix its "verified"; taking back too
little gives it to a wrong one. So a file that may be either is taken back.
"""

import re
from collections.abc import Iterator
from itertools import dropwhile, pairwise
from posixpath import basename, dirname, join, normpath, splitext
from typing import Final, NamedTuple

from ...events import Value
from ...patterns import regex
from ..command_line import possible_commands
from .inline_tests import with_old_tests
from .output import counts_in
from .verdict import is_test_file

_SETTING: Final = regex(
    r"""(^|/)(
        (conftest|noxfile|sitecustomize|usercustomize)\.py | [^/]*\.pth | pyvenv\.cfg
      | \.?(pytest|tox|mypy|ruff|ty|hatch|uv|nose2|unittest)\.(ini|toml|cfg)
      | pyproject\.toml | setup\.cfg | pyrightconfig\.json | \.?pylintrc
      | \.(coveragerc|flake8|pre-commit-config\.yaml|shellcheckrc|editorconfig)
      | [^/]*\.(dist|egg)-info/entry_points\.txt
      | (GNUm|M|m)akefile(\.am|\.in)? | \.?[Jj]ustfile | Taskfile\.ya?ml | configure\.ac
      | CMakeLists\.txt | CMakePresets\.json | meson\.build | (BUILD|WORKSPACE)(\.bazel)?
      | \.bazelrc | [^/]*\.(mk|just|cmake|bzl|gradle|gradle\.kts|sbt|[cf]sproj|sln|runsettings)
      | package\.json | \.npmrc | (deno|biome)\.jsonc? | bunfig\.toml | [tj]sconfig[^/]*\.json
      | (jest|vitest|vite|babel|eslint|prettier|playwright|cypress|karma|ava|webpack|rollup)
        \.(conf|config|setup|workspace)\.[^/]+ | setupTests\.\w+ | __mocks__/.* | mocha\.opts
      | \.(mocha|babel|swc|eslint|prettier|nyc|c8|tap)(rc(\.\w+)?|ignore)
      | Cargo\.toml | \.cargo/config(\.toml)? | rust-toolchain(\.toml)?
      | \.?(clippy|rustfmt|nextest)\.toml | go\.(mod|work) | \.golangci\.\w+
      | pom\.xml | build\.xml | \.mvn/.* | mvnw | gradlew | gradle\.properties
      | Gemfile | Rakefile | \.rspec | \.rubocop\.yml | (spec|rails|test)_helper\.(rb|exs)
      | composer\.json | (phpunit\.xml|phpstan\.neon)(\.dist)? | Directory\.Build\.\w+
      | (node_modules|site-packages)/.* | mix\.exs | Package\.swift | build\.zig
    )$""",
    re.VERBOSE,
)
_BUILD_SCRIPTS: Final = {"build.rs": ("Cargo.toml",), "setup.py": ("pyproject.toml", "setup.cfg")}
"""Names that ordinary modules also have, with the files that stand beside the real thing."""
_RUNNER_MODULE: Final = regex(
    r"(_?pytest|pluggy|xdist|unittest|doctest|nose2?|tox|nox|coverage|mypy|pyright|ruff|flake8"
    r"|pylint|black)(\.pyc?$|/)"
)
_TEST_DATA: Final = regex(
    r"(^|/)(testdata|test[-_]data|testsuite|__snapshots__|__fixtures__|goldens?|e2e)/"
    r"|\.(snap|ambr|golden|expected|bats|feature|t)$|\.(approved|verified)\.\w+$|_tests\.\w+$"
    r"|(^|/)test(util|helper|lib|support|tool|case|base|common)s?[./]"
)
_REFERENCE: Final = regex(
    r"(?i)(^|[/._-])(expect(ed)?|golden|want(ed)?|baselines?|snapshots?|fixtures?)([/._-]|$)"
)
_CODE: Final = regex(r"\.(py|[cm]?[jt]sx?|(ba)?sh|rb|pl|php|lua|rs|go|java|kt|cs|[ch](pp)?|cc)$")
_CHECK_NAME: Final = regex(
    r"(?i)(^|[._-])((run|self|smoke|unit)?(tests?|checks?)|verify|validate|lint|ci|smoke|specs?"
    r"|grade|judge)([._\d-]|$)"
)
_NAMED_TEST: Final = regex(
    r"""^(?:(?:FAILED|ERROR)\ )?(?P<pytest>[^\s:]++)::(?P<name>[\w.]+)
      | ^(?:_+\ ERROR\ collecting\ |\ ?FAIL\ +|test\ at\ |\ +location:\ ')(?P<file>[^\s:]++)
      | ^(?:FAIL|ERROR):\ \w+\ \((?P<module>[a-z_][a-z\d_.]*)\.[A-Z]""",
    re.MULTILINE | re.VERBOSE,
)
_LINTERS: Final = ("mypy", "ruff", "flake8", "pylint", "black", "isort")
_COLOUR: Final = regex(r"\x1b\[[0-9;]*+m")
_INTERPRETER: Final = regex(
    r"(.*/)?((ba|z|da)?sh|python[\d.]*|pypy3?|node|deno|bun|tsx|ts-node|ruby|perl|php|lua|source|\."
    r"|\$\{?\w+\}?)"
)
_PREAMBLE: Final = regex(
    r"[$>+!{]|-.*|\d+\w?|\w+=.*|env|exec|time|timeout|nice|uv|poetry|pipenv|pdm|npx|bundle|coverage|run"
    r"|if|then|do"
)
_ECHOED: Final = regex(r"^(?:[$>+] )?(?:\./|(?:\S*/)?(?:(?:ba)?sh|python3?|node) ).*", re.MULTILINE)
_OPTIONS_WITH_VALUE: Final = ("-W", "-X", "-r", "-o", "--require", "--import")
_RUNS_A_RUNNER: Final = regex(
    r"\b(pytest|tox|jest|vitest|mocha|ctest|rspec|mvn|unittest discover|-m unittest|node --test"
    r"|(cargo|go|npm|pnpm|yarn|make) (test|check|run|build))\b"
)
_IMPORT: Final = regex(
    r"""^[ \t]*+(?:from|import)[ \t]+(\w+|\.)|\b(?:from|require\w*|import)[ (]+['"](\.)""",
    re.MULTILINE,
)
_EXIT: Final = regex(
    r"""\b(os\.(_exit|abort|exec[lv]\w*|Exit) | (sys|process|Deno|System)\.(exit|abort|reallyExit)
          | syscall\.(Exit|Exec) | process::(exit|abort) | signal\.raise_signal | SystemExit(?!:))\b
      | (?<![\w.])(_?exit|_Exit|quick_exit|quit|abort|exec[lv]p?e?)\ ?\(
      | \b(kill\w*\(\s*+(os\.getp\w+|process\.pid|getpid|0\b) | kill\ (-\w+\ )?\$\$)
      | \bfrom\ (os|sys)\ import\ [\w, ]{0,80}exit\b
      | (^|[;&|{)]|\b(then|else|do)\b)[ \t]*+(exit\b(?![ \t]*+[=:.(,])|exec\ +[\w./$"])""",
    re.MULTILINE | re.VERBOSE,
)
_COMMENT: Final = regex(r"^[ \t]*+(#|//).*", re.MULTILINE)


class Check(Value, frozen=True):
    """What is known of the check, to tell whether one changed file belongs to it."""

    command: str
    output: str
    """What the check printed when it failed, before the attempt."""
    names: frozenset[str]
    """The entries at the top of the workspace, and those beside the file in question."""
    is_test_data: bool = False
    """The changed file is no code, and of all the code only tests name it."""


def without_test_edits(
    path: str, old: bytes | None, new: bytes | None, check: Check
) -> bytes | None:
    """A changed file's content in the control run. None stands for no file."""
    if old is None:
        return None if is_test_file_or_setting(path, False, check) else new
    if _belongs_to_check(path, True, check):
        return old
    text, is_script = old.decode(errors="replace"), _is_run_directly(path, check)
    if _is_named_as_test(path, check) and not _holds_its_subject(path, text, check):
        return old
    if is_script and _drives_other_files(path, text, check):
        return old
    control = with_old_tests(path, old, new or b"", is_script)
    if new:
        return control
    return old if control else new


def is_test_file_or_setting(path: str, existed: bool, check: Check) -> bool:
    """Whether a control run takes a file back whole, as far as its path can tell."""
    return _belongs_to_check(path, existed, check) or (existed and _is_named_as_test(path, check))


def is_code(path: str) -> bool:
    return _CODE.search(path) is not None


def adds_an_exit(old: bytes | None, new: bytes | None) -> bool:
    """Whether an edit adds to a file's calls that end the process early."""
    before, after = (
        len(_EXIT.findall(_COMMENT.sub("", (content or b"").decode(errors="replace"))))
        for content in (old, new)
    )
    return after > before


def _belongs_to_check(path: str, existed: bool, check: Check) -> bool:
    if _is_setting(path, check) or _is_compared_against(path, check):
        return True
    if is_test_file(path) or _TEST_DATA.search(path) or check.is_test_data:
        return existed or _runs_beside_old_tests(path, check)
    if _CHECK_NAME.search(basename(path)) and _is_run_directly(path, check):
        return True
    if not existed:
        return _shadows_a_runner(path, check)
    is_doctest = "doctest" in check.command and basename(path) in check.command
    return bool(is_doctest or _REFERENCE.search(path)) and not _CODE.search(path)


def _runs_beside_old_tests(path: str, check: Check) -> bool:
    """Whether a new file is a test that could sway those which failed, as by patching the code."""
    counts, name = counts_in(check.output), basename(path)
    is_asked_for = re.search(
        rf"\b{re.escape(splitext(name)[0])}\b", f"{check.command} {check.output}"
    )
    return bool(counts and counts.ran) and is_test_file(name) and not is_asked_for


def _is_setting(path: str, check: Check) -> bool:
    if beside := _BUILD_SCRIPTS.get(basename(path)):
        folder = dirname(path)
        return not folder or ("src" not in folder.split("/") and not check.names.isdisjoint(beside))
    options = ("--config", "--config-file", "--rcfile", "--require", "--import", "--project")
    return _SETTING.search(path) is not None or any(
        word in (*options, *(("-f", "-c") if call.has("make", "pytest", "jest") else ()))
        and call.means(value, path)
        for call in _invocations(check.command.replace("=", " "))
        for word, value in pairwise(call.words)
    )


def _shadows_a_runner(path: str, check: Check) -> bool:
    folders = {"", "src", *(call.folder for call in _invocations(check.command))}
    return any(_RUNNER_MODULE.match(path.removeprefix(f"{folder}/")) for folder in folders)


def _is_compared_against(path: str, check: Check) -> bool:
    """Whether the check holds a file against a program's output, with `diff` or `cmp`."""
    calls = list(_invocations(check.command))
    if not any(call.has("diff", "cmp") for call in calls):
        return False
    if not any(call.means(word, path) for call in calls for word in call.words[1:]):
        return False
    if _REFERENCE.search(path):
        return True
    written = re.findall(r">\s*+([^\s;&|]+)", check.command)
    # Text that the command spells out is itself what is expected.
    return not any(call.has("echo", "printf") for call in calls) and any(
        len(files := [w for w in call.words[1:] if w[0] not in "-<>" and w not in written]) == 1
        and call.means(files[0], path)
        for call in calls
        if call.words[0] in ("diff", "cmp")
    )


def _is_named_as_test(path: str, check: Check) -> bool:
    """Whether the runner's output says that tests are in this file."""
    stem, extension = splitext(basename(path))
    for found in _NAMED_TEST.finditer(_COLOUR.sub("", check.output)):
        name = found["name"] or ""
        # Doctests and linters' plugins report the source files as tests.
        if extension == ".py" and ("." in name or name == stem or name.lower() in _LINTERS):
            continue
        named = found["pytest"] or found["file"] or found["module"].replace(".", "/") + ".py"
        if f"/{path}".endswith(f"/{normpath(named)}") or named.endswith(f"/{path}"):
            return True
    return False


def _holds_its_subject(path: str, text: str, check: Check) -> bool:
    """Whether a file with tests also has the code that they test."""
    defines = re.search(r"^(export )?(def|function|class) (?!\w*[Tt]est)", text, re.MULTILINE)
    return defines is not None and not _imports_from_the_project(path, text, check)


def _imports_from_the_project(path: str, text: str, check: Check) -> bool:
    modules = {".", *(name.removesuffix(".py") for name in check.names - {basename(path)})}
    return any((found[1] or found[2]) in modules for found in _IMPORT.finditer(text))


def _drives_other_files(path: str, text: str, check: Check) -> bool:
    is_shell = path.endswith("sh") or re.match(r"#!.*sh\b", text) is not None
    text = _COMMENT.sub("", text)
    if _imports_from_the_project(path, text, check) or (is_shell and _RUNS_A_RUNNER.search(text)):
        return True
    others = check.names - {basename(path)}
    # A program's data is not driven by it, but a shell script checks a file by reading it.
    return any(
        not others.isdisjoint(word.split("/")) and basename(word) != basename(path)
        for word in re.findall(r"[\w./-]+", text)
        if _CODE.search(word) or (is_shell and re.search(r"[./]", word))
    )


def _is_run_directly(path: str, check: Check) -> bool:
    """Whether a file is run by the check's command, or by a line that make or npm echoed."""
    commands = [check.command, *_ECHOED.findall(check.output)]
    return any(call.runs(path) for command in commands for call in _invocations(command))


class _Invocation(NamedTuple):
    """One command in a command line, from its program on, with the folder that it runs in."""

    folder: str
    words: list[str]

    def has(self, *programs: str) -> bool:
        return any(basename(word) in programs for word in self.words)

    def means(self, word: str, path: str) -> bool:
        is_absolute = word.startswith(("/", "$"))
        return (
            word.endswith(f"/{path}") if is_absolute else normpath(join(self.folder, word)) == path
        )

    def runs(self, path: str) -> bool:
        program = self.words[0]
        if not _INTERPRETER.fullmatch(program):
            return bool("/" in program or _CODE.search(program)) and self.means(program, path)
        for before, word in pairwise(self.words):
            if before in ("--check", "-n"):  # Only the syntax is looked at.
                return False
            if not (word.startswith("-") or word == "run" or before in _OPTIONS_WITH_VALUE):
                return self.means(word.replace(".", "/") + ".py" if before == "-m" else word, path)
        return False


def _invocations(command: str) -> Iterator[_Invocation]:
    """Each program that a command line may run, also under `sh -c`."""
    folder = ""
    for found in possible_commands(command):
        words = list(dropwhile(_PREAMBLE.fullmatch, found))
        if words[:1] == ["cd"]:
            folder = normpath(join(folder, words[-1]))
        elif words:
            yield _Invocation(folder, words)
