"""Real processes under small limits. The cases of a test run side by side, as most only wait."""

import asyncio
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from tempfile import TemporaryFile

import pytest

from sayso.sandbox.supervisor import ResourceLimits, default_memory_bytes, supervise

pytestmark = pytest.mark.real

MB = 1 << 20
ROOMY = 2000 * MB
PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {shlex.quote(sys.executable)} -m pytest -q"
HOLD = "held = b'x' * (60 << 20)"


def python(*lines):
    return shlex.join([sys.executable, "-Sc", "\n".join(("import mmap, os, time", *lines))])


def repeat(step):
    return python("for _ in range(24):", f"  {step}; time.sleep(0.05)")


async def outcome(command, limits, **options):
    """The limit that the command passed, or else its exit status."""
    with TemporaryFile() as output:
        process = await asyncio.create_subprocess_shell(
            command,
            env={"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        watch = supervise(process.pid, limits, lambda: os.fstat(output.fileno()).st_size, **options)
        tasks = [asyncio.create_task(watch), asyncio.create_task(process.wait())]
        try:
            return await next(asyncio.as_completed(tasks))
        finally:
            tasks[0].cancel()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()


async def assert_outcomes(limits, expected):
    found = await asyncio.gather(*(outcome(command, limits) for command in expected))
    assert dict(zip(expected, found, strict=True)) == expected


async def test_a_command_that_gets_nowhere_is_stopped(tmp_path):
    (test := tmp_path / "test_loop.py").write_text("def test_loop():\n  while True: pass")
    printing = python("while True: print('x' * 9999); sum(range(50_000))")
    await assert_outcomes(
        ResourceLimits(ROOMY, busy_s=0.3),
        {printing: "busy", f"{printing} | tail -1": "busy", f"{PYTEST} {test}": "busy"},
    )


async def test_sleep_has_a_limit_of_its_own():
    assert await asyncio.gather(
        outcome("sleep 60", ResourceLimits(ROOMY, idle_s=0.3)),
        outcome("sleep 1", ResourceLimits(ROOMY, busy_s=0.3)),
        outcome("sleep 1", ResourceLimits(ROOMY, idle_s=0.3), is_waiting=lambda: True),
    ) == ["idle", 0, 0]


async def test_a_command_that_makes_progress_goes_on():
    steps = [
        "print(flush=True)",
        "os.posix_spawnp('sleep', ['sleep', '1'], os.environ)",
        "import _thread; _thread.start_new_thread(time.sleep, (9,))",
        *(["open('/dev/zero').read(1)"] if sys.platform == "linux" else []),
    ]
    await assert_outcomes(
        ResourceLimits(ROOMY, busy_s=0.7, idle_s=0.7), dict.fromkeys(map(repeat, steps), 0)
    )


async def test_a_compiler_may_compute_in_silence(tmp_path):
    shutil.copy(shutil.which("bash", path=os.defpath), compiler := tmp_path / "rustc")
    loop = "-c 'while ((SECONDS < 2)); do :; done'"
    await assert_outcomes(ResourceLimits(ROOMY, busy_s=0.3), {f"{compiler} {loop}": 0})


async def test_the_memory_of_all_descendants_adds_up():
    holder = python(HOLD, "time.sleep(60)")
    await assert_outcomes(
        ResourceLimits(100 * MB),
        {f"{holder} | ({holder} | cat)": "memory", f"({holder} &); {holder}": "memory"},
    )


async def test_only_memory_in_real_use_counts():
    uses = [
        "reserved = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)",
        *([f"{HOLD}; os.fork(); os.fork()"] if sys.platform == "linux" else []),
    ]
    await assert_outcomes(
        ResourceLimits(100 * MB), {python(use, "time.sleep(0.6)"): 0 for use in uses}
    )


async def test_a_process_that_has_gone_is_idle():
    process = await asyncio.create_subprocess_shell("exit")
    await process.wait()
    assert await supervise(process.pid, ResourceLimits(ROOMY, idle_s=0), lambda: 0) == "idle"


def test_the_default_cap_leaves_room_for_a_compiler():
    assert default_memory_bytes() >= 2048 * MB
