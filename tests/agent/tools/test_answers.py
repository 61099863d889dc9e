"""What the tools tell a capable model."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from sayso.agent.parsing.reply import ModelCall
from sayso.agent.tools.definitions import definitions
from sayso.agent.tools.toolbox import Toolbox
from sayso.core.handoff.brief import Brief
from sayso.core.plan import plan_in, plan_lines
from sayso.events import ToolStarted, Warned


class Tools:
    """One try's toolbox, used as the loop uses it."""

    def __init__(self, host, entries=(), *, is_capable=True, room=50_000):
        self.entries, self._room = [*entries], room
        self._toolbox = Toolbox("agent", host, Brief("go"))
        self._toolbox.is_capable = is_capable

    async def __call__(self, tool, **arguments):
        self._toolbox.recall(self.entries)
        used = await self._toolbox.use(ModelCall(tool, json.dumps(arguments)), self._room)
        self.entries.append(used)
        return used.output


@pytest.fixture
def use(host):
    host.allow = True
    return Tools(host)


def put(host, files):
    for name, text in files.items():
        (host.root / name).parent.mkdir(parents=True, exist_ok=True)
        (host.root / name).write_bytes(text.encode())


def test_only_a_capable_model_is_offered_glob_and_plan():
    small, capable = (
        {tool["function"]["name"] for tool in definitions(is_capable=each)}
        for each in (False, True)
    )
    assert capable - small == {"glob", "fetch", "plan"}


async def test_numbered_pages_count_as_the_whole_file(use, host):
    put(host, {"a.txt": "\ufeffone\r\n2→two\r\nthree\r\n"})
    assert (await use("read_file", path="a.txt", limit=2)).startswith("1→one\n2→2→two\n[There is")
    assert "not read all" in await use("write_file", path="a.txt", content="new\n")
    assert await use("read_file", path="a.txt", offset=3) == "3→three\n"
    assert await use("write_file", path="a.txt", content="1→x\n2→y\n") == "Saved a.txt."
    assert (host.root / "a.txt").read_bytes() == "\ufeffx\r\ny\r\n".encode()


@pytest.mark.parametrize("old", ["1→a\n2→\tb", "a\n2→\tb", "a\n\tb"])
@pytest.mark.parametrize("new", ["1→a\n2→\tc", "a\n\tc"])
async def test_an_edit_survives_copied_numbers(use, host, old, new):
    put(host, {"a.txt": "a\n\tb\n"})
    await use("read_file", path="a.txt")
    await use("edit_file", path="a.txt", old=old, new=new)
    assert (host.root / "a.txt").read_text() == "a\n\tc\n"
    assert await use("write_file", path="a.txt", content="d\n") == "Saved a.txt."


async def test_a_glob_lists_what_is_neither_ignored_nor_private(use, host):
    put(host, dict.fromkeys(["a.py", "s/b.py", "s/c.js", "out/d.py", "s/k.pem"], ""))
    put(host, {".gitignore": "out/\n"})
    assert await use("glob", pattern="**/*.py") == "a.py\ns/b.py"
    assert await use("glob", pattern="*", path="s") == "s/b.py\ns/c.js"


@pytest.mark.parametrize(
    ("asked", "near"),
    [
        ("API 说明 v2.md", "API说明v2.md"),
        ("calc.py", "src/calc.py"),
        ("src/clac.py", "src/calc.py"),
    ],
)
async def test_a_missing_path_gets_the_nearest_names(use, host, asked, near):
    put(host, dict.fromkeys(["API说明v2.md", "src/calc.py", "calc.pem"], "x"))
    assert (await use("read_file", path=asked)).endswith(f"Nearest: {near}")


async def test_a_tool_name_with_its_channel_is_repaired(use, host):
    put(host, {"a": "x\n"})
    assert await use("read_file<|channel|>commentary", path="a") == "1→x\n"
    assert use.entries[-1].tool == "read_file"


@pytest.mark.parametrize(
    ("name", "text", "old", "new", "said"),
    [
        ("calc.py", "\ufeffa = 1\r\nx = (a + b)\r\n", "b)", "b", "line 2: '(' was never closed"),
        ("calc.js", "let a;\nlet x = (a + b);\n", "b)", "b", "near line 2"),
        ("a.json", '{"a": 1}', "1", "1,", "line 1"),
        ("a.toml", "a = 1\n", "1", "[1", "Unclosed"),
        ("was_broken.py", "x = (\ny = 1\n", "1", "2", ""),
        ("comments.json", '{"a": 1}', "1", "1 // one\n", ""),
        ("fine.js", "let a = ``;\n", "a =", "b = '' +", ""),
    ],
)
async def test_a_new_syntax_error_comes_with_the_result(use, host, name, text, old, new, said):
    put(host, {name: text})
    first, _, rest = (await use("edit_file", path=name, old=old, new=new)).partition("\n")
    assert (first, use.entries[-1].saved) == (f"Saved {name}.", True)
    assert ("syntax error" in rest and said in rest) if said else not rest


@pytest.fixture(params=[True, False], ids=["sandbox", "no sandbox"])
def is_sandboxed(request, user):
    if request.param:
        user.install("bwrap")
    return request.param


async def test_the_linter_gives_only_new_findings(is_sandboxed, use, host):
    put(host, {"ruff.toml": "", "a.py": "import os\nx = 1\n", ".venv/pyvenv.cfg": ""})
    (host.root / ".venv/bin").mkdir()
    shutil.copy(Path(sys.executable).with_name("ruff"), host.root / ".venv/bin")
    said = await use("edit_file", path="a.py", old="x = 1", new="x = y")
    assert ("line 2: F821" in said, "F401" in said, host.asked) == (is_sandboxed, False, [])


async def test_a_notebook_is_read_as_cells_and_replaced_only_once_read_raw(use, host):
    outputs = [{"data": {"image/png": "A" * 9_000}}, {"text": ["4\n"]}]
    cell = {"cell_type": "code", "source": ["plot()"], "outputs": outputs}
    cell |= {"metadata": {}, "execution_count": 1}
    text = json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5})
    put(host, {"n.ipynb": text})
    shown = await use("read_file", path="n.ipynb")
    assert shown == "[Cell 1: code]\nplot()\n[Output]\n[image/png left out]\n4\n"
    new = text.replace("AAA", "BBB")
    assert '"raw": true' in await use("write_file", path="n.ipynb", content=new)
    await use("read_file", path="n.ipynb", raw=True)
    assert await use("write_file", path="n.ipynb", content=new) == "Saved n.ipynb."


@pytest.mark.usefixtures("is_sandboxed")
async def test_the_folder_and_variables_last_and_a_question_shows_them(use, host):
    put(host, {"web/index.html": ""})
    assert await use("shell", command="cd web") == "[Kept for later commands: the folder web]"
    assert (await use("shell", command="ls")).startswith("index.html\n")
    failed = await use("shell", command='set -e; export A="1 \'2"; false')
    assert failed == "[Kept for later commands: the folder web, $A]\n[Exit code 1.]"
    assert (await use("shell", command="echo $A", network=True)).startswith("1 '2\n")
    assert host.asked[-1][1] == """cd -- web || exit; export A='1 '"'"'2'; echo $A"""
    assert await use("shell", command="echo $A; ls", reproduces=True) == "\nweb\n"
    assert await use("shell", command="cd ..; unset A; echo hi") == "hi\n"


async def test_the_shell_lasts_only_for_the_model_that_remembers_it(use, host):
    await use("shell", command="export A=1")
    assert (await Tools(host, use.entries)("shell", command="echo $A")).startswith("1\n")
    assert await Tools(host)("shell", command="echo $A") == "\n"
    other = Tools(host, use.entries, is_capable=False)
    assert await other("shell", command="echo $A") == "\n"
    assert "do not last" in await other("shell", command="cd /")


async def test_the_model_is_told_of_a_folder_that_is_not_kept(use, host):
    assert "not kept" in await use("shell", command="cd /")
    (host.root / "web").mkdir()
    await use("shell", command="cd web")
    (host.root / "web").rmdir()
    assert "are gone" in await use("shell", command="touch stray")
    assert await use("shell", command="ls") == ""


async def test_a_subfolders_instructions_come_once(use, host):
    put(host, {"web/AGENTS.md": "Use tabs. @more.md", "web/more.md": "Be kind.", "web/a/b": "x\n"})
    assert await use("read_file", path="web/a/b") == (
        "1→x\n\n\n[Instructions from web/AGENTS.md]\nUse tabs. @more.md"
        "\n\n[Instructions from web/more.md]\nBe kind."
    )
    assert await use("write_file", path="web/a/b", content="y\n") == "Saved web/a/b."
    assert "Use tabs." in await Tools(host)("shell", command="cd web")


async def test_long_instructions_leave_room_for_the_result_and_the_cut_is_told(host):
    put(host, {"web/CLAUDE.md": "A rule.\n" * 5_000, "web/a": "line\n" * 9_000})
    said = await Tools(host, room=16_000)("read_file", path="web/a")
    assert (len(said.encode()) <= 16_000, "bytes cut" in said) == (True, False)
    assert "web/CLAUDE.md is cut at line" in host.recorded(Warned)[0].text


async def test_private_instructions_of_a_subfolder_are_not_added(use, host):
    put(host, {".env": "swordfish", "web/a": "x"})
    (host.root / "web/AGENTS.md").symlink_to("../.env")
    assert await use("read_file", path="web/a") == "1→x"


async def test_a_plan_is_logged_in_one_form(use, host):
    todos = [{"content": "Look", "status": "done", "id": 1}, "Fix"]
    assert await use("TodoWrite", todos=todos) == "The plan is set: 1 of 2 done."
    assert "wrong" in await use("plan", steps=[{"step": "Look", "status": "maybe"}])
    good, bad = map(plan_in, host.recorded(ToolStarted))
    assert (plan_lines(good), bad) == (["Plan, 1 of 2 done", "  [x] Look", "  [ ] Fix"], None)
    assert host.asked == []
