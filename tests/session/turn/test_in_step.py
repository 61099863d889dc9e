"""The copy of a live engine and the person's files, kept in step while its real program runs."""

import os
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from queue import Empty, Queue

import anyio
import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.engines.base import EngineTraits
from sayso.engines.command import CommandEngine
from sayso.session.stored.directory import versions
from support.http import FakeServer, Response
from support.rigs.codex import write
from support.session import live, next_update, of, seated, send, stored

pytestmark = pytest.mark.real

LINES = "".join(f"line {n}\n" for n in range(9))
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
PROGRAM = """
import subprocess, sys, urllib.request
said = b""
while True:
    urllib.request.urlopen(sys.argv[1] + "/said", said).read()
    line = urllib.request.urlopen(sys.argv[1] + "/next", b"").read().decode()
    if line.startswith("exit"):
        sys.exit(int(line[5:]))
    done = subprocess.run(line, shell=True, capture_output=True)
    said = done.stdout + done.stderr
"""


class Api(FakeServer):
    """It hands the program one line of shell at a time, and hears what that printed."""

    def __init__(self):
        super().__init__()
        self.lines, self.said = Queue(), Queue()

    def respond(self, request):
        if request.path.endswith("/said"):
            self.said.put(request.body.decode())
            return Response(200, "ok")
        return Response(200, self.lines.get(timeout=50))


class Beside:
    def __init__(self, session, link, updates, api):
        self.session, self.link, self.updates, self._api = session, link, updates, api

    async def heard(self):
        while True:
            with suppress(Empty):
                return await anyio.to_thread.run_sync(lambda: self._api.said.get(timeout=1))
            assert not of(stored(), ev.TurnFinished)

    async def run(self, line):
        """Run a line in the copy. The request that brings its output has been forwarded."""
        self._api.lines.put(line)
        return await self.heard()

    async def sees(self, line):
        await self.run("true")
        return await self.run(line)

    async def answer(self, approve):
        question = await next_update(self.updates, ev.Question)
        await self.link.send(ev.Answer(question.request.request, approve))
        return question.request

    def exit(self, code=0):
        self._api.lines.put(f"exit {code}")

    async def end(self, code=0):
        self.exit(code)
        with anyio.move_on_after(5):
            return await self.session.finished()
        raise AssertionError(f"It did not end: {stored()[-1]}")


@pytest.fixture
def beside(user, monkeypatch):
    user.install("bwrap")
    monkeypatch.setattr(CommandEngine, "traits", EngineTraits(is_live=True))
    files = {"a.txt": LINES, "b.txt": "b\n", "src/c.txt": "c\n", ".gitignore": "build/\n*.o\n"}
    for name, text in files.items():
        write(user.project / name, text)

    @asynccontextmanager
    async def start(mode=None, **options):
        with Api() as api:
            url = api.origin.replace("127.0.0.1", "localhost")
            far = {"kind": "command", "egress": "cloud", "hosts": [url.removeprefix("http://")]}
            python = os.path.realpath(sys.executable)
            command = [
                "env",
                "PATH=/usr/bin:/bin",
                "no_proxy=",
                "NO_PROXY=",
                python,
                "-Sc",
                PROGRAM,
                url,
            ]
            user.configure(escalation_agent="far", agents={"far": far | {"command": command}})
            async with live(user) as session, seated(session) as (link, updates):
                if mode:
                    await link.send(ev.SetMode(mode))
                await link.send(ev.Prompt("Work.", order="escalation", **options))
                engine = Beside(session, link, updates, api)
                try:
                    await engine.heard()
                    yield engine
                finally:
                    engine.exit()

    return start


def text(user, name):
    return (user.project / name).read_text()


def save(user, name, old, new):
    write(user.project / name, text(user, name).replace(old, new))


def git(user, *words):
    argv = ["git", "-c", "user.name=Me", "-c", "user.email=me@example.com", *words]
    done = subprocess.run(argv, cwd=user.project, env=user.env, check=True, capture_output=True)
    return done.stdout.decode()


def commit_all(user):
    git(user, "init", "-qb", "main")
    git(user, "config", "user.name", "Me")
    git(user, "config", "user.email", "me@example.com")
    git(user, "add", ".")
    git(user, "commit", "-qm", "First")


async def test_each_side_has_the_others_changes_by_the_next_request(user, beside):
    async with beside() as engine:
        await engine.run("echo e > new.txt; rm b.txt; mv src lib; chmod +x a.txt")
        assert sorted(user.files()) == [".gitignore", "a.txt", "lib/c.txt", "new.txt"]
        assert os.access(user.project / "a.txt", os.X_OK)
        (user.project / "lib").rename(user.project / "pkg")
        (user.project / "new.txt").unlink()
        for name in ("key.py", ".env", "x.o", "build/out"):
            write(
                user.project / name, f'TOKEN = "{TOKEN if name == "key.py" else "kept-back-1"}"\n'
            )
        listed = await engine.sees("find . -name .git -prune -o -type f -print; cat key.py")
        await engine.run("echo more >> key.py")
        await engine.end()
    names = sorted(line for line in listed.splitlines() if line.startswith("./"))
    assert names == ["./.gitignore", "./a.txt", "./key.py", "./pkg/c.txt"]
    assert ("TOKEN = " in listed, TOKEN in listed) == (True, False)
    assert text(user, "key.py") == f'TOKEN = "{TOKEN}"\nmore\n'


async def test_changes_cross_with_no_request(user, beside):
    async with beside() as engine:
        engine._api.lines.put("echo e > new.txt; until grep -q mine b.txt; do sleep .05; done")
        await next_update(engine.updates, ev.FilesChanged)
        assert text(user, "new.txt") == "e\n"
        save(user, "b.txt", "b", "mine")
        await engine.heard()


async def test_undo_takes_the_engines_lines_and_leaves_the_persons(user, beside):
    async with beside() as engine:
        for mine, its in ((0, 2), (4, 6)):
            save(user, "a.txt", f"line {mine}", f"mine {mine}")
            await engine.run(f"sed -i 's/line {its}/its {its}/' a.txt")
        save(user, "a.txt", "line 8", "mine 8")
        assert await engine.sees("cat a.txt") == text(user, "a.txt")
        assert [text(user, "a.txt").count(word) for word in ("mine", "its")] == [3, 2]
        await engine.end()
        await send(engine.session, ev.Undo())
    assert [text(user, "a.txt").count(word) for word in ("mine", "its", "line")] == [3, 0, 6]


async def test_a_conflict_is_named_once_and_both_sides_get_the_persons_version(user, beside):
    async with beside() as engine:
        with (user.project / "b.txt").open("w") as file:  # So that neither side is first.
            await engine.run("echo its > b.txt")
            file.write("mine\n")
        assert await engine.sees("cat b.txt; touch .env") == "mine\n"
        await engine.end()
        write(user.project / "b.txt", "b\n")
        await send(engine.session, ev.Restore())
    assert [e.conflicts for e in of(stored(), ev.MergedBack) if e.conflicts] == [("b.txt",)]
    assert text(user, "b.txt") == "its\n"
    saved = versions(find_home(), user.project, "b.txt")
    assert b"its\n" in [each.store.read(each.blob) for each in saved]


@pytest.mark.parametrize("ending", ["decline", "crash", "cancel", "revoke"])
async def test_no_ending_loses_an_edit_or_takes_one_back(user, beside, ending):
    async with beside() as engine:
        await engine.run("echo one > b.txt")
        await engine.run("(exec 3> late.txt; echo two >&3; exec sleep 60) >&- 2>&- & sleep .2")
        assert "late.txt" not in user.files()  # It is still being written.
        if ending in ("cancel", "revoke"):
            await engine.link.send(ev.Cancel() if ending == "cancel" else ev.Revoke())
        await engine.end(2 if ending == "decline" else 139)
    assert (text(user, "b.txt"), text(user, "late.txt")) == ("one\n", "two\n")


async def test_what_it_builds_stays_in_the_copy(user, beside):
    async with beside() as engine:
        build = "mkdir -p build/x __pycache__; touch __pycache__/p $(seq -f build/x/%g 300) a.o"
        await engine.run(f"echo gen/ >> .gitignore; mkdir gen; touch gen/g; {build}")
        save(user, ".gitignore", "*.o", "*.o\nb.txt")
        write(user.project / "a.o", "mine")  # To name its own file of that name is no question.
        listed = await engine.sees("ls build/x/300 __pycache__/p a.o gen/g b.* 2>/dev/null")
        await engine.end()
    assert sorted(listed.split()) == ["__pycache__/p", "a.o", "build/x/300", "gen/g"]
    assert sorted(user.files()) == [".gitignore", "a.o", "a.txt", "b.txt", "src/c.txt"]
    assert [e.left for e in of(stored(), ev.MergedBack) if e.left] == [("build/", "gen/")]
    [held] = [each for each in of(stored(), ev.EditsHeld) if not each.merging]
    assert [change.path for change in held.changes] == ["a.o"]


@pytest.mark.parametrize("approve", [True, False])
async def test_a_file_beyond_the_view_is_one_question_that_stalls_nothing(user, beside, approve):
    async with beside(only=("a.txt",)) as engine:
        await engine.run("mkdir d")
        await engine.run("echo 1 > d/new.txt")
        save(user, "b.txt", "b", "mine")
        assert await engine.sees("echo 2 >> d/new.txt; echo its >> a.txt; ls") == "a.txt\nd\n"
        assert (text(user, "a.txt")[-4:], "d/new.txt" in user.files()) == ("its\n", False)
        assert (await engine.answer(approve)).subject == "d/new.txt"
        assert await engine.sees("echo 3 >> d/new.txt; cat d/new.txt") == "1\n2\n3\n"
        await engine.end()
    assert user.files().get("d/new.txt") == (b"1\n2\n3\n" if approve else None)
    assert len(of(stored(), ev.PermissionRequest)) == 1


@pytest.mark.parametrize("code", [0, 139])
async def test_a_branch_switch_arrives_and_its_commits_are_still_offered(user, beside, code):
    commit_all(user)
    git(user, "switch", "-qc", "other")
    write(user.project / "lib/d.txt", "d\n")
    git(user, "rm", "-qr", "src")
    commit_all(user)
    git(user, "switch", "-q", "main")
    async with beside() as engine:
        await engine.run("echo its >> a.txt; git commit -qam 'Add a line'")
        git(user, "switch", "-q", "other")
        seen = await engine.sees("ls; git log --format=%s")
        assert seen == "a.txt\nb.txt\nlib\nAdd a line\nThe workspace\n"
        engine.exit(code)
        assert (await engine.answer(True)).kind == "git"
        await engine.session.finished()
    assert (git(user, "log", "-1", "--format=%s"), git(user, "status", "-s")) == (
        "Add a line\n",
        "",
    )


async def test_a_refused_edit_gives_way_to_the_persons_save(user, beside):
    write(user.project / "x.o", "kept back")
    async with beside() as engine:
        await engine.run("echo its > .gitignore; echo its > b.txt")
        assert (text(user, "b.txt"), "its" in text(user, ".gitignore")) == ("its\n", False)
        assert (await engine.answer(False)).subject == ".gitignore"
        await next_update(engine.updates, ev.MergedBack)
        save(user, ".gitignore", "build", "mine")
        assert await engine.sees("cat .gitignore; ls") == "mine/\n*.o\na.txt\nb.txt\nsrc\n"
        await engine.end()
    [held] = [each for each in of(stored(), ev.EditsHeld) if not each.merging]
    assert [change.path for change in held.changes] == [".gitignore"]


@pytest.mark.parametrize("mode", ["plan", "review"])
async def test_nothing_is_merged_unasked_in_plan_or_review_mode(user, beside, mode):
    async with beside(mode) as engine:
        save(user, "a.txt", "line 0", "mine")
        assert await engine.sees("echo its > b.txt; head -1 a.txt") == "mine\n"
        assert text(user, "b.txt") == "b\n"
        engine.exit()
        if mode == "review":
            await engine.answer(True)
        await engine.session.finished()
    assert text(user, "b.txt") == ("its\n" if mode == "review" else "b\n")


async def test_a_report_of_the_check_never_crosses_into_a_narrowed_copy(user, beside):
    check = "test -f src/go && cat b.txt a.txt > src/report.txt && sleep 1"
    async with beside(only=("src",), check=check) as engine:
        watch = "for n in $(seq 30); do grep -rs line src; sleep 0.1; done"
        seen = await engine.run(f"touch src/go; $SAYSO_ASK check & {watch}; wait")
        assert ("The check passes" in seen, "line" in seen) == (True, False)
        assert await engine.sees("ls src") == "c.txt\ngo\n"


async def test_an_editors_copies_of_a_private_file_do_not_cross(user, beside):
    write(user.project / ".sayso.toml", '[privacy]\nprivate = ["src/pay.txt"]\n')
    private = ("#pay.txt#", ".pay.txt.swp", "pay.txt~", "pay.txt___jb_tmp___", ".netrc.swo")
    async with beside() as engine:
        for name in (*private, "c.txt~"):
            write(user.project / "src" / name, "Unsaved.\n")
        assert await engine.sees("ls -A src") == "c.txt\nc.txt~\n"
