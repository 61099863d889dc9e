"""`sayso saved` gives what a session saved, though the session never logged its changes."""

from pathlib import Path

from support.meanwhile import WAIT, paused
from support.session import script


def test_what_an_unwatched_program_overwrote_before_a_kill_is_listed(user):
    Path("a.txt").write_text("mine\n")
    user.configure(agents={"local": script(f"echo x > a.txt; {WAIT}")}, sandbox={"watch": False})
    with paused(user, "run", "Work.") as run:
        run.kill()
        run.wait()
    assert user.run("saved", "a.txt", "1").stdout == "mine\n"
