"""Faults of the machine and of peers, each for real. `GARBLES=5000` damages more logs."""

import json
import os
import random
import subprocess
import threading
from collections import Counter
from contextlib import aclosing, contextmanager, suppress

import anyio
import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.session.attach.ends import attach
from sayso.store.reader import read_rows
from sayso.tools.replay.logs import open_log
from sayso.tools.replay.verify import verify
from support.disk import Mounts
from support.model import call, chunks, delta
from support.session import live, next_update, of, script, stored, turn
from support.story import eventful_log
from support.user import SAYSO
from support.written import Written, runner

GARBLES = int(os.environ.get("GARBLES", 80))

real = pytest.mark.real


@pytest.fixture
def mounts(user):
    with Mounts(user) as mounts:
        yield mounts


@pytest.fixture
def sessions(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="big", agents=agents)
    return user.data / "sessions"


def assert_refused(done, cause):
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert cause in done.stderr.splitlines()[-1]


def assert_verifies(mounts):
    done = mounts.sayso("replay", "verify", "last")
    assert done.returncode == 0, done.stdout + done.stderr


# A full disk


@real
def test_on_a_full_disk_nothing_starts_and_logs_can_be_read(mounts, sessions, cloud):
    mounts.small(sessions)
    assert mounts.sayso("run", "hi").returncode == 0
    mounts.fill(sessions)
    for options in ((), ("--session", "last")):
        assert_refused(mounts.sayso("run", "hi", "--escalate", *options), "free space")
    assert cloud.requests == []
    assert_verifies(mounts)
    assert len(json.loads(mounts.sayso("replay", "list", "--json").stdout)) == 1


@real
def test_a_disk_that_fills_in_mid_turn_stops_it_until_there_is_room(user, mounts, sessions, model):
    mounts.small(sessions)
    model.script.append(
        lambda _: mounts.fill(sessions) and call("write_file", path="a", content="")
    )
    assert_refused(mounts.sayso("run", "hi"), "free space")
    assert_verifies(mounts)

    mounts.inside(sessions / "ballast").unlink()
    assert mounts.sayso("run", "again", "--session", "last").returncode == 0
    assert user.files() == {}
    assert_verifies(mounts)


@real
def test_a_disk_that_fills_just_before_egress_lets_nothing_out(user, mounts, sessions, cloud):
    """The first check is the last thing to run before the gate. It leaves room for its result."""
    mounts.small(sessions)
    check = f"cat /dev/zero > {sessions}/ballast; truncate -s -32K {sessions}/ballast; false"
    user.install("truncate")
    done = mounts.sayso("run", "long " * 20_000, "--escalate", "--check", check)
    assert_refused(done, "free space")
    assert cloud.requests == []
    last = mounts.sayso("replay", "export", "last", "--format", "jsonl").stdout.splitlines()[-1]
    assert json.loads(last)["type"] == "check_finished"


@real
def test_with_no_room_to_save_a_file_nothing_is_edited(user, mounts, sessions):
    user.configure(agents={"local": script("rm large")})
    mounts.small(sessions)
    (user.project / "large").write_bytes(bytes(3_000_000))
    assert "large could not be saved, so it was not changed" in mounts.sayso("run", "hi").stderr
    assert user.files() == {"large": bytes(3_000_000)}
    assert_verifies(mounts)


@real
def test_an_edit_that_does_not_fit_the_disk_leaves_the_file_whole(user, mounts, sessions, model):
    mounts.small(user.project)
    file = mounts.inside(user.project / "a.txt")
    file.write_text(before := "start\n" + "mine\n" * 2000)
    mounts.fill(user.project)
    model.script.append(call("edit_file", path="a.txt", old="start", new="more " * 2000))
    mounts.sayso("run", "hi")
    assert "No space left" in model.chats[-1]["messages"][-1]["content"]
    assert file.read_text() == before


# A read-only data folder


@real
@pytest.mark.parametrize(
    "lost", [("-wal", "-shm"), ("-shm",), ()], ids=["closed", "copied", "killed"]
)
def test_a_read_only_folder_runs_nothing_and_can_be_read(user, mounts, sessions, cloud, lost):
    ending = "exit" if "-wal" in lost else "kill -9 $PPID"
    agents = {"local": script(ending), "big": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="big", agents=agents)
    user.run("run", "remember me")
    [log] = sessions.glob("*.db")
    for suffix in lost:
        log.with_name(log.name + suffix).unlink(missing_ok=True)
    mounts.read_only(user.data)

    for options in ((), ("--session", "last")):
        assert_refused(mounts.sayso("run", "hi", "--escalate", *options), "Read-only file system")
    assert cloud.requests == []
    assert "remember me" in mounts.sayso("replay", "show", "last").stdout
    assert_verifies(mounts)


# A damaged log


def damaged(whole, chance):
    at = chance.randrange(len(whole))
    match chance.choice(["cut", "flip", "flip in a page's header", "noise", "zeros"]):
        case "cut":
            return whole[:at]
        case "flip":
            patch = bytes([whole[at] ^ 1 << chance.randrange(8)])
        case "noise":
            patch = chance.randbytes(chance.choice([4, 64, 512]))
        case "zeros":
            at, patch = at - at % 512, bytes(512)
        case _:
            at = at - at % 4096 + chance.randrange(16)
            patch = bytes([whole[at] ^ 1 << chance.randrange(8)])
    return whole[:at] + patch + whole[at + len(patch) :]


@pytest.mark.real
async def test_a_damaged_log_is_kept_and_is_ok_only_if_it_reads_the_same(
    user, cloud, capsys, monkeypatch
):
    original = await eventful_log(user, cloud, reply="A reply that fills pages. " * 400)
    whole, rows = original.read_bytes(), list(read_rows(original))
    replay, verdicts = runner(capsys, monkeypatch), Counter()
    commands = ["list", "stats", "ledger", "show last", "why last", "export last --format html"]
    for seed in range(GARBLES):
        chance = random.Random(seed)
        for side_file in original.parent.glob("*.db-*"):
            side_file.unlink()
        original.write_bytes(data := damaged(whole, chance))

        verdicts[ok := verify(open_log(original)).ok] += 1
        replay(*chance.choice(commands).split())
        if ok:
            assert list(read_rows(original)) == rows, seed
        else:
            with pytest.raises(ev.SaysoError, match="left as it is"):
                async with live(user, resume="last"):
                    pytest.fail(f"{seed} was resumed")
        assert original.read_bytes() == data, seed
    print(f"{verdicts[False]:,} logs were reported, and {verdicts[True]:,} read back unchanged")
    assert verdicts[False] > verdicts[True] > 0


def test_a_flipped_bit_that_hides_the_last_event_is_found():
    path = Written().add(0, ev.StartedOver(), ev.StartedOver()).path
    data = bytearray(path.read_bytes())
    data[4096 + 4] ^= 1  # The count of rows on the page that holds the events.
    path.write_bytes(data)
    assert len(list(read_rows(path))) == 2
    assert "is damaged" in verify(open_log(path)).problem


async def test_a_damaged_wal_gives_an_earlier_log_which_a_kept_head_shows(user, tmp_path):
    """SQLite cannot tell a damaged WAL from one that a crash tore, and drops the rest of it."""
    user.configure(agents={"local": script("echo hi")})
    async with live(user) as session:
        await turn(session)
        rows = list(read_rows(session.path))
        # Copied by another process, since closing the file here would drop the writer's locks.
        whole, wal = (
            subprocess.check_output(["cat", f"{session.path}{suffix}"]) for suffix in ("", "-wal")
        )
    lengths = set()
    for seed in range(GARBLES // 2):
        (copy := tmp_path / "copy.db").write_bytes(whole)
        (tmp_path / "copy.db-wal").write_bytes(damaged(wal, random.Random(seed)))
        if (found := verify(open_log(copy))).ok:
            assert list(read_rows(copy)) == rows[: found.events], seed
            assert verify(open_log(copy), rows[-1].hash).ok == (found.events == len(rows)), seed
            lengths.add(found.events)
    assert len(lengths) > 2


# A server that stalls or drops


@pytest.mark.parametrize(("stalls", "outcome"), [(True, "declined"), (False, "error")])
async def test_a_reply_that_stops_half_way_is_logged_as_far_as_it_was_shown(
    user, model, stalls, outcome
):
    agents = {"local": model.agent(timeout_s=0.5 if stalls else 30)}
    user.configure(agents=agents, rules=[{"task": "t", "agent": "local"}])
    released = threading.Event()
    model.script.append(chunks(delta(content="half"), lambda: stalls and released.wait(30)))
    async with live(user) as session:
        seen = await turn(session, task="t")
        released.set()
        assert (seen.end.outcome, len(model.chats)) == (outcome, 1)
        assert [reply.text for reply in of(stored(), ev.Replied)] == ["half"]
        assert (await turn(session)).end.outcome == "done"


async def test_a_program_that_stalls_is_logged_as_far_as_it_was_shown(user):
    user.configure(agents={"local": script("echo half; sleep 600")})
    async with live(user) as session:
        with session.attach(ev.SurfaceInfo("tui")) as link:
            await link.send(ev.Prompt("hi"))
            async with aclosing(link.updates()) as updates:
                await next_update(updates, ev.Delta)
    assert [reply.text for reply in of(stored(), ev.Replied)] == ["half"]


# A surface that stops reading

LOUD = script("printf '%0900000d' 1")


async def until_logged(kind):
    with anyio.fail_after(20):
        while True:
            with suppress(ev.SaysoError):
                if of(stored(), kind):
                    return
            await anyio.sleep(0.05)


@contextmanager
def started(*args, **pipes):
    with subprocess.Popen([SAYSO, *args], stdin=subprocess.PIPE, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@real
@pytest.mark.parametrize("reads_on", [True, False])
async def test_a_full_pipe_holds_up_neither_the_turn_nor_a_signal(user, reads_on):
    user.configure(agents={"local": LOUD})
    with started("run", "hi", stdout=subprocess.PIPE) as process:
        await until_logged(ev.TurnFinished)
        if reads_on:
            assert (process.stdout.read(), process.wait(20)) == (b"%0900000d\n" % 1, 0)
        else:
            process.terminate()
            assert process.wait(20) == 130


@real
def test_a_reader_of_both_streams_that_leaves_does_not_stop_the_turn(user, model, sessions):
    model.script += [("Writing.", call("write_file", path="a", content="b")), "Done."]
    with started("run", "hi", stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
        assert process.wait(30) == 0
    assert user.files() == {"a": b"b"}


@real
def test_output_that_cannot_be_written_is_an_error(user):
    user.configure(agents={"local": script("echo hi")})
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run([SAYSO, "run", "hi"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert_refused(done, "No space left")


@real
async def test_a_guest_that_never_reads_does_not_keep_a_run_alive(user, model, sessions):
    attached = threading.Event()
    model.script.append(lambda _: attached.wait(20) and ",".join(map(str, range(150_000))))
    with started("run", "hi", stdout=subprocess.DEVNULL) as process:
        await until_logged(ev.AttemptStarted)
        async with attach(find_home(), stored()[0].session, ev.SurfaceInfo("guest")) as guest:
            assert (await guest.send(ev.Query("grants"))).ok
            attached.set()
            assert process.wait(20) == 0


@real
async def test_an_editor_that_stops_reading_holds_up_neither_the_turn_nor_a_signal(user):
    def ask(method, **params):
        frame = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
        print(json.dumps(frame), file=process.stdin, flush=True)

    def result():
        return next(f["result"] for f in map(json.loads, process.stdout) if "result" in f)

    user.configure(agents={"local": script("printf '%05000000d' 1")})
    with started("acp", stdout=subprocess.PIPE, text=True) as process:
        ask("initialize", protocolVersion=1)
        result()
        ask("session/new", cwd=str(user.project), mcpServers=[])
        ask(
            "session/prompt",
            sessionId=result()["sessionId"],
            prompt=[{"type": "text", "text": "hi"}],
        )
        await until_logged(ev.TurnFinished)
        process.terminate()
        assert process.wait(20) == 0
    assert stored()[-1].outcome == "done"
