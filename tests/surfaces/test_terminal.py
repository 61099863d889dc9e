import pytest

from support.rigs.codex import write


def test_a_reply_that_the_terminal_cannot_encode_is_spelled_out(user, model):
    user.configure(agents={"local": model.agent()})
    model.script = ["Fixed \u2713"]
    done = user.run("run", "go", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stdout) == (0, "Fixed \\u2713\n")


@pytest.fixture
def answered(user, model, cloud):
    """Run a handoff's question, typing each line and waiting for what it should show."""
    write(user.project / "app/zoo.py", "def feed(): ...\n")
    write(user.project / "lib/far.py", "def roam(): return 'a giraffe'\n")
    big = cloud.agent(egress="cloud", consent="ask")
    user.configure(escalation_agent="big", agents={"local": model.agent(), "big": big})

    def answered(*steps):
        terminal = user.terminal("run", "fix `feed`", "--escalate")
        for keys, shown in steps:
            terminal.expect_exact("[y/N]")
            terminal.sendline(keys)
            terminal.expect_exact(shown)
        assert terminal.wait() == 0

    return answered


@pytest.mark.real
def test_files_are_listed_and_ticked_by_path_or_number(answered, cloud):
    answered(
        ("f", "1 [x] app/zoo.py (16 B)"),
        ("f 1", "Tick at least one"),
        ("f nope", "There is no 'nope'"),
        ("f lib", "2 [x] lib/ (31 B)"),
        ("f 1", "1 [ ] app/zoo.py (16 B)"),
        ("y", "only some files, lib/"),
    )
    assert b"see only: lib/." in cloud.posts[0].body


@pytest.mark.real
def test_a_budget_is_typed_with_its_size_and_folders(answered, cloud):
    cloud.script = ["SHOW: roam", "Feed it."]
    answered(
        ("b", "A budget is for an adviser"),
        ("a", "With a budget"),
        ("b", "up to 20.0 kB more from app/"),
        ("b lots", "is not a size"),
        ("b 8k lib", "up to 8.0 kB more from lib/"),
        ("y", "and 8.0 kB more from lib/"),
    )
    assert b"giraffe" in cloud.posts[1].body
