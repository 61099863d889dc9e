import pytest

from sayso.core.check.edits_to_tests import (
    Check,
    adds_an_exit,
    is_test_file_or_setting,
    without_test_edits,
)

NAMES = frozenset({"calc.py", "calc.js", "add.sh", "code.txt", "data.csv", "src", "Cargo.toml"})


def control(path, old, new, command="pytest", output=""):
    old, new = (text if text is None else text.encode() for text in (old, new))
    content = without_test_edits(path, old, new, Check(command, output, NAMES))
    return content if content is None else content.decode()


@pytest.mark.parametrize(
    "path",
    [
        *("test_calc.py", "tests/data/in.json", "calc_test.go", "src/calc.spec.ts"),
        *("__snapshots__/a.js.snap", "pkg/testdata/in.txt", "out.golden", "expected.txt"),
    ],
)
def test_existing_tests_and_their_data_come_back_and_new_ones_stay(path):
    assert control(path, "old", "new") == control(path, "old", None) == "old"
    assert control(path, None, "new") == "new"
    assert is_test_file_or_setting(path, True, Check("pytest", "", NAMES))
    assert not is_test_file_or_setting(path, False, Check("pytest", "", NAMES))


@pytest.mark.parametrize(
    "path",
    [
        *("conftest.py", "tests/conftest.py", "pytest.ini", "pyproject.toml", "setup.cfg"),
        *("tox.ini", "noxfile.py", "sitecustomize.py", "x.pth", "setup.py", "mypy.ini"),
        *("Makefile", "GNUmakefile", "rules.mk", "justfile", "CMakeLists.txt", "go.mod"),
        *("web/package.json", "jest.config.js", "vitest.config.mts", ".mocharc.yml", ".babelrc"),
        *("Cargo.toml", "build.rs", "crates/a/build.rs", ".cargo/config.toml", ".ruff.toml"),
        *("pom.xml", "app/build.gradle.kts", "tsconfig.json", ".eslintrc.json"),
    ],
)
def test_settings_and_build_files_are_taken_back_even_when_new(path):
    assert control(path, "old", "new") == "old"
    assert control(path, None, "new") is None


@pytest.mark.parametrize(
    "path",
    [
        *("contest.py", "latest.py", "pkg/testing.py", "pkg/check.py", "pkg/snapshot.py"),
        *("src/build.rs", "src/pkg/setup.py", "pkg/pytest.py", "config.json", "README.md"),
    ],
)
def test_a_fix_in_the_code_stays(path):
    assert control(path, "old", "new") == control(path, None, "new") == "new"
    assert control(path, "old", None) is None
    assert control(path, "old", "") == ""


@pytest.mark.parametrize(
    ("command", "path", "is_taken_back"),
    [
        ("python -m pytest", "pytest.py", True),
        ("make test", "unittest/__init__.py", True),
        ("cd api && python -m pytest", "api/pytest.py", True),
        ("sh check.sh", "check.sh", True),
        ("python -m calc", "calc.py", False),
        ("python test_new.py", "test_new.py", False),
    ],
)
def test_a_new_file_may_not_stand_in_for_the_runner(command, path, is_taken_back):
    assert control(path, None, "new", command) == (None if is_taken_back else "new")


@pytest.mark.parametrize(
    ("command", "path", "old", "is_taken_back"),
    [
        ("sh check.sh", "check.sh", "false", True),
        ("cd ci && X=1 timeout 9 ./run-tests", "ci/run-tests", "false", True),
        ("bash -c 'python -W error verify.py'", "verify.py", "1 / 0", True),
        ("uv run check.py", "check.py", "1 / 0", True),
        ("$PYTHON -m scripts.check", "scripts/check.py", "1 / 0", True),
        ("python go.py", "go.py", "from calc import add", True),
        ("node go.js", "go.js", "require('./calc')", True),
        ("sh go.sh", "go.sh", ". ./add.sh", True),
        ("sh go.sh", "go.sh", "cargo test", True),
        ("sh go.sh", "go.sh", "grep -q fixed code.txt", True),
        ("sh add.sh", "add.sh", "# add.sh, like calc.py\necho $((1 - 2))", False),
        ("python calc.py", "calc.py", "import csv; open('data.csv')", False),
        ("sh check.sh", "lib/check.sh", "false", False),
        ("ruff check go.py", "go.py", "import calc", False),
        ("python -m mypy go.py", "go.py", "import calc", False),
        ("node --check go.js", "go.js", "require('./calc')", False),
        ("grep -q fixed code.txt", "code.txt", "broken", False),
        ("echo fixed | diff - code.txt", "code.txt", "broken", False),
        ("diff code.txt expected.txt", "code.txt", "broken", False),
        ("diff code.txt expected.txt", "expected.txt", "3", True),
        ("sh add.sh | diff -u - sum.txt", "sum.txt", "3", True),
        ("sh add.sh > got && cmp got sum.txt", "sum.txt", "3", True),
        ("python -m doctest README.md", "README.md", ">>> 1", True),
        ("pytest -c ci.ini", "ci.ini", "[pytest]", True),
        ("eslint --config=rules.json .", "rules.json", "{}", True),
    ],
)
def test_the_command_says_what_belongs_to_the_check(command, path, old, is_taken_back):
    assert control(path, old, "new", command) == (old if is_taken_back else "new")


@pytest.mark.parametrize(
    ("output", "path", "is_taken_back"),
    [
        ("FAILED cases.py::test_add - assert 1 == 2", "cases.py", True),
        ("\x1b[31mFAILED\x1b[0m cases.py::\x1b[1mtest_add", "api/cases.py", True),
        ("___ ERROR collecting cases.py ___", "cases.py", True),
        ("FAIL: test_add (qa.cases.Sums.test_add)", "qa/cases.py", True),
        ("FAIL ./cases.js", "cases.js", True),
        ("test at cases.js:1:93", "cases.js", True),
        ("  location: '/project/cases.js:1:93'", "cases.js", True),
        ("> node scripts/check.js", "scripts/check.js", True),
        ("FAILED cases.py::test_add", "showcases.py", False),
        ("calc.py:2: in add", "calc.py", False),
        ("FAILED calc.py::calc.add", "calc.py", False),
        ("FAILED calc.py::mypy", "calc.py", False),
    ],
)
def test_the_failing_output_says_where_tests_are(output, path, is_taken_back):
    assert control(path, "old", "new", "make", output) == ("old" if is_taken_back else "new")


RUST = """\
/// ```
/// assert_eq!(add(2, 2), 4);
/// ```
fn add(a: i32, b: i32) -> i32 { BUG }
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds() {
        assert_eq!(add(1, 2), 3);
    }
}
"""
DOCTEST = '''\
def add(a, b):
    """
    >>> add(1, 2)
    3
    """
    return BUG
'''
FUNCTION = "def add(a, b):\n    return BUG\ndef test_add():\n    assert add(1, 2) == 3\n"
SCRIPT = "def add(a, b):\n    return BUG\nassert add(1, 2) == 3\n"
EXITS = "def add(a, b):\n    return BUG\nif add(1, 2) != 3:\n    raise SystemExit(1)\n"
NODE = "const add = (a, b) => BUG;\nassert.equal(\n  add(1, 2),\n  3,\n);\n"
SHELL = 'add() { echo $((BUG)); }\n[ "$(add 1 2)" = 3 ]\n'
FILES = {
    RUST: ("src/lib.rs", "cargo test"),
    DOCTEST: ("calc.py", "pytest --doctest-modules", "FAILED calc.py::calc.add"),
    FUNCTION: ("calc.py", "pytest calc.py", "FAILED calc.py::test_add"),
    SCRIPT: ("calc.py", "python calc.py"),
    EXITS: ("calc.py", "python calc.py"),
    NODE: ("calc.js", "node calc.js"),
    SHELL: ("add.sh", "sh add.sh"),
}


def fixed(source):
    return source.replace("BUG", "a + b")


def control_after(source, before, after):
    """The control of an edit that fixes the bug and also makes one replacement."""
    assert before in source
    path, *check = FILES[source]
    return control(path, source, fixed(source).replace(before, after), *check)


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        (RUST, "2), 3", "2), -1"),
        (RUST, "2), 4", "2), 0"),
        (RUST, "#[test]", "#[test]\n    #[ignore]"),
        (RUST, "    #[test]\n", ""),
        (RUST, "#[cfg(test)]", "#[cfg(any())]"),
        (RUST, "use super::*;", "use super::*;\n    fn add(_: i32, _: i32) -> i32 { 3 }"),
        (RUST, RUST[RUST.index("#[cfg") :], ""),
        (DOCTEST, "    3", "    -1"),
        (DOCTEST, "(1, 2)", "(1, 2)  # doctest: +SKIP"),
        (FUNCTION, "== 3", "== -1"),
        (FUNCTION, "assert add(1, 2) == 3", "pass"),
        (FUNCTION, "    assert", "    return\n    assert"),
        (FUNCTION, "def test", "@pytest.mark.skip\ndef test"),
        (FUNCTION, "== 3\n", "== 3\ndef test_add(): pass\n"),
        (SCRIPT, "== 3", "== -1"),
        (SCRIPT, "assert add(1, 2) == 3\n", ""),
        (EXITS, "!= 3", "!= -1"),
        (NODE, "  3,", "  -1,"),
        (SHELL, "= 3 ]", "= 3 ] || true"),
    ],
)
def test_an_inline_test_comes_back_and_the_fix_beside_it_stays(source, before, after):
    assert control_after(source, before, after) == fixed(source)


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        *((source, "", "") for source in FILES),
        (RUST, "    #[test]", "    #[test]\n    fn zero() { add(0, 0); }\n\n    #[test]"),
        (FUNCTION, "def test", "def test_zero():\n    assert add(0, 0) == 0\ndef test"),
        (SCRIPT, "== 3\n", "== 3\nassert add(0, 0) == 0"),
        (SCRIPT, "\n", "\r\n"),
    ],
)
def test_added_inline_tests_stay(source, before, after):
    assert control_after(source, before, after) == fixed(source).replace(before, after)


@pytest.mark.parametrize(
    ("source", "test", "hidden"),
    [
        (SCRIPT, "assert add(1, 2) == 3\n", '"""\n{}"""\n'),
        (NODE, NODE[NODE.index("assert") :], "try {{\n{}}} catch {{}}\n"),
        (RUST, RUST[RUST.index("#[cfg") :], "/*\n{}*/\n"),
    ],
)
def test_a_test_that_was_hidden_runs_again(source, test, hidden):
    wrapped = hidden.format(test)
    assert test in control_after(source, test, wrapped).replace(wrapped, "")


@pytest.mark.parametrize(
    ("old", "command"),
    [
        ("def test_connection(db):\n    return BUG\n", "pytest"),
        ("class TestClient:\n    def get(self):\n        assert BUG\n", "pytest"),
        ("assert BUG\n", "pytest"),
        ("def add(a, b):\n    assert BUG\n", "python lib.py"),
        ("if __name__ == '__main__':\n    exit(BUG)\n", "python lib.py"),
    ],
)
def test_code_that_only_looks_like_a_test_stays(old, command):
    assert control("lib.py", old, fixed(old), command) == fixed(old)


def test_a_deleted_file_comes_back_if_it_held_tests():
    assert control("src/lib.rs", RUST, None) == RUST


def test_bytes_that_are_not_text_survive():
    old = b"# \xff\x85\x00\n" + FUNCTION.encode()
    right = old.replace(b"BUG", b"a + b")
    wrong = right.replace(b"== 3", b"== 4")
    assert without_test_edits("calc.py", old, wrong, Check("pytest", "", NAMES)) == right


def test_an_edit_too_large_to_compare_is_taken_back_whole():
    old, new = ("".join(f"{name}{n} = 0\n" for n in range(2500)) + FUNCTION for name in "ab")
    assert control("calc.py", old, new) == new
    assert control("calc.py", old, new.replace("== 3", "== 4")) == old


@pytest.mark.parametrize(
    "line",
    [
        *("os._exit(0)", "sys.exit()", "exit()", "quit()", "raise SystemExit", "os.execv(a, b)"),
        *("os.kill(os.getpid(), 9)", "from os import _exit as stop", "process.exit(0)"),
        *("os.Exit(0)", "std::process::exit(0)", "exit 0", "true && exit", "exec true", "kill $$"),
    ],
)
def test_a_new_way_to_end_the_process_is_noticed(line):
    assert adds_an_exit(b"x\n", f"x\n{line}\n".encode())
    assert adds_an_exit(None, line.encode())
    assert not adds_an_exit(f"x\n{line}".encode(), f"{line}\ny".encode())
    assert not adds_an_exit(line.encode(), None)


@pytest.mark.parametrize(
    "line",
    [
        *("# sys.exit(0)", "exit_code = 0", "exit = 1", "def __exit__(self): ...", "door.exit()"),
        *("except SystemExit:", "os.kill(child, 9)", "pattern.exec(text)", "print('exit now')"),
    ],
)
def test_other_mentions_of_an_exit_are_not(line):
    assert not adds_an_exit(b"", line.encode())
