"""The installed command, with several processes on one bot."""

import re
import signal
import subprocess
import tomllib

import pytest

from support.telegram import TOKEN, USER
from support.user import SAYSO

pytestmark = pytest.mark.real


@pytest.fixture
def start(user, fake):
    processes = []

    def start(*args):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        env = user.env | fake.env
        processes.append(subprocess.Popen([SAYSO, *args], env=env, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def asking(start, fake, configure):
    def asking(prompt):
        return start("run", prompt, "--escalate", "--remote"), fake.next_card()

    return asking


def test_each_tap_reaches_its_own_process_as_pollers_exit_and_die(fake, cloud, asking):
    (first, card_1), (second, card_2), (third, card_3) = map(asking, ("one", "two", "three"))
    fake.tap(card_2, "Yes")
    assert (second.wait(), fake.wait_closed(card_2).endswith("Approved on telegram")) == (0, True)
    fake.tap(card_1, "No")
    assert (first.wait(), fake.wait_closed(card_1).endswith("Denied on telegram")) == (2, True)

    fourth, card_4 = asking("four")
    third.send_signal(signal.SIGSTOP)  # It is sent the tap, and never gets to pass it on.
    tap = fake.tap(card_4, "Yes")
    third.kill()
    assert (fourth.wait(), fake.toast(tap)) == (0, "Approved.")
    assert [chat["messages"][-1]["content"] for chat in cloud.chats] == ["two", "four"]

    asking("five")
    assert "Expired" in fake.toast(fake.tap(card_3, "Yes"))
    fake.wait(lambda: not card_3.buttons)


def code_from(process):
    return re.search(r"t\.me/fake_sayso_bot\?start=(\w+)", process.stdout.readline())[1]


def test_pairing_takes_the_code_from_a_private_chat_only(user, fake, start):
    (config := user.data / "config.toml").write_text("# Mine.\n")
    pairing = start("init", "telegram", "--api-url", fake.origin)
    code = code_from(pairing)
    fake.say("/start 000000000000", sender=1)
    fake.say(code, sender=2, chat=-5)
    fake.say(f"/start {code}")
    fake.say(code, sender=3)
    assert (pairing.wait(), "Paired" in fake.next_reply(), len(fake.messages)) == (0, True, 1)
    assert tomllib.loads(config.read_text()) == {"telegram": fake.settings()}
    assert config.read_text().startswith("# Mine.\n")


def test_pairing_works_while_a_session_polls(user, fake, start, asking):
    session, card = asking("help")
    pairing = start("init", "telegram")
    fake.say(code_from(pairing).upper(), sender=USER + 1)
    assert (pairing.wait(), "Paired" in fake.next_reply()) == (0, True)
    saved = tomllib.loads((user.data / "config.toml").read_text())["telegram"]
    assert saved == fake.settings(user_id=USER + 1)
    fake.tap(card, "No")
    assert (session.wait(), fake.conflicts) == (2, 0)


@pytest.mark.parametrize(
    ("options", "said"), [([], "webhook"), (["--token-env", TOKEN], "not hold the token")]
)
def test_pairing_that_cannot_work_says_why_and_writes_nothing(user, fake, options, said):
    fake.set(webhook="https://example.invalid")
    done = user.run("init", "telegram", "--api-url", fake.origin, *options, **fake.env)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert (said in done.stderr, TOKEN in done.stderr) == (True, False)
    assert (bool(fake.webhook), (user.data / "config.toml").exists()) == (True, False)
