import pexpect


def test_unattended_the_demo_refuses_and_leaves_the_users_data_alone(user):
    done = user.run("demo")
    assert done.returncode == 0
    for text in ("stand-in", "narrow declined", "Refused to send", "Nothing has left this machine"):
        assert text in done.stdout
    assert [*user.data.iterdir(), *user.home.iterdir(), *user.project.iterdir()] == []


def test_on_a_terminal_a_yes_fixes_the_bug(user):
    terminal = user.terminal("demo")
    terminal.expect_exact("[y/N]")
    terminal.sendline("y")
    for text in ("total >= 50", "Done and verified", "approval on terminal", "ok, "):
        terminal.expect_exact(text)
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
