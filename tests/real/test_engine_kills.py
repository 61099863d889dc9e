"""SIGKILL while the real Claude Code works in its copy, and while its edits are merged back."""

import random
import signal
import subprocess
from collections import Counter

import anyio
import pytest

from sayso import events as ev
from sayso.core.request_bodies import Bodies
from support.kills import SEEDS, kill, survivors, verified_records
from support.rigs import rig_for
from support.session import live, send
from support.user import SAYSO

pytestmark = pytest.mark.real

NAMES = [f"f{number:02}" for number in range(40)]
OLD, NEW = b"old\n" * 20_000, b"new\n" * 20_000
COMMANDS = "sleep 600 >/dev/null 2>&1 &", "sed -i s/old/new/ f*"


def is_merging(user):
    return NEW in ((user.project / name).read_bytes() for name in (NAMES[0], NAMES[-1]))


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_kill_loses_no_request_and_halves_no_file(user, program, seed):
    chance, in_merge = random.Random(seed), seed % 2
    for name in ("bwrap", "sed"):
        user.install(name)
    for name in NAMES:
        (user.project / name).write_bytes(OLD)
    with rig_for("claude", user, program) as rig:
        rig.will_run(*COMMANDS)
        user.configure(primary="far", agents={"far": rig.agent})
        argv, requests = [SAYSO, "run", "Renew the files"], chance.randint(1, 3)
        with subprocess.Popen(
            argv, cwd=user.project, env=user.env, stdin=subprocess.DEVNULL
        ) as run:
            with anyio.fail_after(60):
                while not (is_merging(user) if in_merge else len(rig.requests) >= requests):
                    await anyio.sleep(0.002)
            await kill(run.pid, chance.uniform(0, 0.02 if in_merge else 0.1))
        assert (run.returncode, await survivors(user)) == (-signal.SIGKILL, {})

    bodies, records = Bodies(), verified_records()
    logged = (bodies.unpack(r.seq, r.event) for r in records if isinstance(r.event, ev.RequestSent))
    assert Counter(request.body for request in rig.requests) <= Counter(logged)
    found = Counter((user.project / name).read_bytes() for name in NAMES)
    assert found.keys() <= {OLD, NEW}
    print("files merged:", found[NEW])

    async with live(user, resume="last") as session:
        if in_merge:
            await send(session, ev.Restore())
    assert user.files() == dict.fromkeys(NAMES, NEW if in_merge else OLD)
