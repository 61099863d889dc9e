import pytest

from sayso.core.command_line import (
    is_daily_git,
    leaves_running,
    possible_commands,
    prefixes,
    split_commands,
    words_of,
    writes_git,
)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("pytest -q tests/a.py 2>&1 | tail -5", ("pytest", "tail")),
        ("npm test && npm run build -- -x", ("npm test", "npm run build")),
        ("python3 -m pytest -q", ("python3 -m pytest",)),
        ("python3 -c 'import os'", ("python3 -c 'import os'",)),
        ("uv run python evil.py", ("uv run python evil.py",)),
        ("bash -c \"$(cat <<'EOF'\nmake all\nEOF\n)\"", ("bash -c 'make all'",)),
        ("curl a.example", ("curl a.example",)),
        ("X=1 make", ("X=1 make",)),
        ("export X=1; make", ("export X=1", "make")),
        ("git -c alias.x=y x", ("git -c alias.x=y x",)),
        *((f"pytest {rest}", ()) for rest in ("$(id)", "`id`", '"$X"', "> a", "& id", "<(id)")),
        ("echo 'a 2>&1 b' x", ("echo",)),
    ],
)
def test_a_prefix_is_offered_only_where_the_words_say_what_runs(command, expected):
    assert prefixes(command) == expected


@pytest.mark.parametrize(
    ("command", "writes", "is_daily"),
    [
        ("git add -A && git commit -m 'Drop `x`; fix'", True, True),
        ("git commit -m \"$(cat <<'EOF'\nFix it\n\nA body.\nEOF\n)\"", True, True),
        ("cd sub; git switch -c topic", True, True),
        ("cd -- sub || exit; git add a", True, True),
        ("export GIT_EDITOR=x; git commit", True, False),
        ("git stash \"$(cat <<'EOF'\nclear\nEOF\n)\"", True, False),
        ("git commit -m ' \"$(cat <<'EOF'\n'; git reset --hard; echo '\nEOF\n)\"'", True, False),
        ('git commit -m "$(cat <<\'EOF\'\nDon\'t "quote"\nEOF\n)"', True, True),
        ("cat > a.md <<'EOF'\ngit add .\nEOF", False, False),
        ("cat > a <<EOF\ndon't\nEOF\ngit add a && git commit -m 'x'", True, False),
        ("git stash pop", True, True),
        ("git stash drop", True, False),
        ("git commit --amend", True, False),
        ("git switch -f main", True, False),
        ("git reset --hard", True, False),
        ("git add . && rm -rf .git/objects", True, False),
        ('git commit -m "$(rm -rf .git)"', True, False),
        ("git -c core.editor=x commit", True, False),
        ("git branch topic", True, False),
        ("git branch -a", False, False),
        ("git stash list", False, True),
        ("grep -r 'git add' .", False, False),
    ],
)
def test_a_write_to_git_is_known_and_so_is_one_that_loses_no_work(command, writes, is_daily):
    assert (writes_git(command), is_daily_git(command)) == (writes, is_daily)


def test_only_a_lone_ampersand_leaves_something_running():
    commands = ("a &", "a & b", "a && b", "a 2>&1", "a &> f", "a 'b & c'", "a |& b")
    assert [command for command in commands if leaves_running(command)] == ["a &", "a & b"]


@pytest.mark.parametrize(
    ("line", "commands"),
    [
        ("a 'b c' && d|e\nf", [["a", "b c"], ["d"], ["e"], ["f"]]),
        ("""a"b"'c'\\ d ''""", [["abc d", ""]]),
        (r"""a "\$b \" \n" '\;'""", [["a", r'$b " \n', r"\;"]]),
        ("a \\\n--b", [["a", "--b"]]),
        ("a `b` (c)", [["a"], ["b"], ["c"]]),
        ("a 'b", [["a", "b"]]),
    ],
)
def test_a_line_is_split_as_a_shell_splits_it(line, commands):
    assert split_commands(line) == commands


def test_quoted_text_may_be_run_too():
    assert possible_commands("bash -lc 'cd a; ./b'") == [["bash"], ["cd", "a"], ["./b"]]


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("cat<.env", ".env"),
        ("run --file=.env", ".env"),
        ("cat .e'n'\\v", ".env"),
        ("""python -c "open('.env')" """, ".env"),
        ("echo $(cat .env)", ".env"),
        ("echo don't; cat .env", ".env"),
        ("cat 'my keys'", "my keys"),
        ("run --file=my\\ keys", "my keys"),
        ("cat a=b", "a=b"),
    ],
)
def test_every_way_to_name_a_file_is_among_the_words(line, file):
    assert file in words_of(line)
