"""A local model with native calls and a 128k window, in whole sessions."""

import json
import sys
from itertools import pairwise

import pytest

from sayso import events as ev
from support.long_session import thinking
from support.model import call
from support.session import live, of, script, turn

pytestmark = pytest.mark.real

WORDS = "".join(f"line {n} of some more words\n" for n in range(3_000))


@pytest.fixture(autouse=True)
def configured(user, model):
    big = script("true", egress="cloud", consent="ask")
    agents = {"local": model.agent(context_tokens=128_000), "big": big}
    user.configure(agents=agents, escalation_agent="big", check_retries=0)
    user.install("bwrap")
    model.routes["/props"] = {"default_generation_settings": {"n_ctx": 128_000}}


@pytest.fixture
def work(user, model):
    async def work(*replies, prompt="Go on.", resume=None, **options):
        model.script += replies
        async with live(user, resume=resume) as session:
            return await turn(session, prompt, **options)

    return work


def put(user, files):
    for name, text in files.items():
        (user.project / name).parent.mkdir(parents=True, exist_ok=True)
        (user.project / name).write_text(text)


def results(model):
    return [each["content"] for each in model.chats[-1]["messages"] if each["role"] == "tool"]


def shell(command):
    return call("shell", command=command)


async def test_a_rule_and_a_folders_instructions_outlast_compaction_once(user, model, work):
    put(user, {"web/AGENTS.md": "Be kind.", "web/a": WORDS[:2_000]})
    await work(call("read_file", path="web/a"), "Agreed: tabs.", prompt="Always use tabs.")
    writes = [call("write_file", path=f"web/{n}", content=WORDS) for n in range(4)]
    seen = await work(*writes, call("read_file", path="web/a"), resume="last")
    assert of(seen.events, ev.Compacted)
    sent = json.dumps(model.chats[-1])
    assert [sent.count(each) for each in ("Always use tabs.", "Agreed:", "Be kind.")] == [1, 1, 1]
    assert ("left out" in results(model)[0], "Left out" in results(model)[1]) == (True, True)


async def test_numbers_and_a_folders_instructions_are_repeated_to_the_byte(user, model, work):
    put(user, {"AGENTS.md": "Be brief.", "web/AGENTS.md": "Be kind.", "web/a.py": "a = 1\nb = 2\n"})
    await work(thinking(call("read_file", path="web/a.py"), shell("export A=1")), "Read.")
    edit = call("edit_file", path="web/a.py", old="2→b = 2", new="2→b = (a + 2")
    await work(edit, call("write_file", path="web/a.py", content="c = 3\n"), resume="last")
    await work(resume="last")
    assert "syntax error" in results(model)[2]
    assert (user.project / "web/a.py").read_text() == "c = 3\n"
    for earlier, later in pairwise(post.body for post in model.posts):
        assert later.startswith(earlier.removesuffix(b"]}"))


async def test_a_command_that_came_with_instructions_hands_over_no_ignored_text(user, work):
    line = "the merger with Initech closes on the first Friday of March"
    put(user, {".gitignore": "notes.txt\n", "notes.txt": f"{line}\n", "web/AGENTS.md": "Be kind."})
    await work(shell("cd web; cat ../notes.txt"), "Seen.")
    [question] = (await work(order="escalation", resume="last", answer=False)).questions
    assert ("notes.txt" in question.preview, "Initech" in question.preview) == (True, False)


async def test_the_folder_and_variables_last(user, model, work):
    put(user, {"web/index.html": ""})
    await work(*map(shell, ("cd web", "export A=1", "echo $A *")))
    assert results(model)[-1].startswith("1 index.html\n")


async def test_after_a_resume_no_command_runs_in_the_wrong_folder(user, model, work):
    put(user, {"web/index.html": ""})
    await work(shell("cd web"), "Moved.")
    await work(shell("echo > stray"), shell("echo *"), resume="last")
    assert ("nothing was run" in results(model)[1], results(model)[2]) == (True, "web\n")


async def test_130_steps_that_each_write_a_new_file_are_done(work):
    seen = await work(*(call("write_file", path=f"{n}.txt", content="x") for n in range(130)))
    assert (seen.end.outcome, len(of(seen.events, ev.ToolFinished))) == ("done", 130)


async def test_the_reasoning_before_four_calls_goes_back_once(model, work):
    await work(thinking(*(call("search", pattern=f"x{n}") for n in range(4))))
    assert model.posts[1].body.count(b"I ponder") == 1


async def test_a_failing_check_gets_fresh_tries(user, work):
    put(user, {"calc.py": "x = 3 + 2\n", "test_calc.py": "from calc import x\nassert x == 6\n"})
    wrong, right = (call("edit_file", path="calc.py", old="+", new=new) for new in "-*")
    seen = await work(wrong, "Done.", right, "Done.", check=f"{sys.executable} -BS test_calc.py")
    assert (seen.end.verified, len(of(seen.events, ev.TryRolledBack))) == (True, 1)


async def test_near_misses_of_a_path_and_of_a_tools_name(user, model, work):
    put(user, {"API说明v2.md": "x\n"})
    await work(call("read_file<|channel|>commentary", path="API 说明 v2.md"))
    assert results(model)[0].endswith("Nearest: API说明v2.md")
