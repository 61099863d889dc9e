import pexpect
import pytest

pytestmark = pytest.mark.real


def test_unattended_the_demo_refuses_and_leaves_the_users_data_alone(user):
    done = user.run("demo")
    assert done.returncode == 0
    for text in ("stand-in", "narrow declined", "Refused to send", "Nothing has left this machine"):
        assert text in done.stdout
    assert [*user.data.iterdir(), *user.home.iterdir(), *user.project.iterdir()] == []


def test_on_a_terminal_advice_fixes_the_bug_and_so_does_a_handover(user):
    terminal = user.terminal("demo")

    def see(*texts):
        for text in texts:
            terminal.expect_exact(text)

    see("for advice only?", "[y/N]")
    terminal.sendline("y")
    see("total >= 50", "Done and verified", "POST /v1/chat/completions", '{"model":"scripted"')
    see("Undid", "to wide-cloud-stand-in?", "[y/N]")
    terminal.sendline("y")
    see("total >= 50", "Done and verified", "approval on terminal", "2 handoffs", "ok, ")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


def test_on_a_terminal_two_noes_send_nothing(user):
    terminal = user.terminal("demo")
    for _ in range(2):
        terminal.expect_exact("[y/N]")
        terminal.sendline("n")
    terminal.expect_exact("Nothing has left this machine")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
