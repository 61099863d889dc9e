"""The installed command, in a real terminal."""

import os
import signal

import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.surfaces.tui.app import run_tui
from support.model import call
from support.session import of, script, stored
from support.tui import Tui


@pytest.mark.real
def test_keys_work_in_a_terminal_and_a_guest_leaves_without_a_trace(user, model):
    user.configure(agents={"local": model.agent()})
    model.script += [call("shell", command="touch ran"), "All done"]
    with Tui(user) as owner, Tui(user, "attach") as guest:
        owner.type("two\n")
        owner.wait_for("│ two")
        owner.type("lines\r")
        guest.wait_for("touch ran")
        assert guest.quit() == 0
        owner.wait_for("Ctrl+Y Allow")
        owner.type("yes try y\x19")
        owner.wait_for("Ctrl+Y wait")
        owner.wait_for("Ctrl+Y Allow")
        assert "│ yes try y" in owner.text
        assert user.files() == {}
        owner.approve()
        owner.wait_for("All done")
        owner.process.kill(signal.SIGTERM)
        assert owner.wait() == 0
    assert list(user.files()) == ["ran"]
    assert of(stored(), ev.TurnStarted) == [ev.TurnStarted("two\nlines")]


def test_closing_the_terminal_cancels_the_turn_and_leaves_no_process(user):
    user.configure(agents={"local": script("echo $$ > pid; echo started; exec sleep 600")})
    with Tui(user) as tui:
        tui.prompt("go")
        tui.wait_for("started")
        assert tui.hang_up() == 0
    assert stored()[-1].outcome == "cancelled"
    with pytest.raises(ProcessLookupError):
        os.kill(int((user.project / "pid").read_text()), 0)


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({"primry": 1}, {}, "primry"),
        ({"primry": 1}, {"pick": True}, "primry"),
        ({}, {"pick": True}, "no session to resume"),
        ({}, {"resume": "nosuch"}, "no session 'nosuch'"),
        ({}, {"resume": "nosuch", "live": True}, "is not live"),
    ],
)
def test_what_cannot_open_is_one_error(user, config, options, message):
    user.configure(agents={"local": script("true")}, **config)
    defaults = {"resume": None, "pick": False, "live": False, "local_only": False, "first": ()}
    with pytest.raises(ev.SaysoError, match=message):
        run_tui(find_home(), user.project, **defaults | options)
