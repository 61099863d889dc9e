import sys
from itertools import pairwise
from os.path import commonprefix

import pytest

from sayso import events as ev
from sayso.agent.work import LONG_TRIES, SHORT_TRIES
from sayso.core.summaries import result_of
from support.model import call
from support.session import live, of, script, send, turn

pytestmark = pytest.mark.real

BUGGY = "def double(x):\n    y = x + 2\n    return y\n"
FIXED = BUGGY.replace("+", "*")
TEST = "from calc import double\n\nassert double(3) == 6\n"
CHECK = f"{sys.executable} -S test_calc.py"
ELSEWHERE = "```python\nelsewhere()\n```"
NO_CALLS = {"chat_template_caps": {"supports_tools": True, "supports_tool_calls": False}}


def block(operator):
    return f"The operator is wrong.\n```python\n{BUGGY.replace('+', operator)}```"


def line(operator):
    return f"Wrong line: `y = x + 2`\nCorrected line: `y = x {operator} 2`"


def edit(operator):
    return call("edit_file", path="calc.py", old="+", new=operator)


@pytest.fixture
def fix(user, model):
    async def fix(*replies, prompt="Fix it.", check=CHECK, then=None, **settings):
        (user.project / "calc.py").write_text(BUGGY)
        (user.project / "test_calc.py").write_text(TEST)
        user.configure(**{"agents": {"local": model.agent()}, "local_only": True} | settings)
        model.script.extend(replies)
        async with live(user) as session:
            fix.events = (await turn(session, prompt, check=check)).events
            result = result_of(session.id, session.state.latest)
            await (then(session) if then else session.finished())
        fix.misses = [event.reason for event in of(fix.events, ev.TryRolledBack)]
        fix.code = (user.project / "calc.py").read_text()
        return result

    return fix


async def test_a_code_block_is_an_edit_and_the_check_ends_the_work(fix, model):
    assert (await fix(block("*"))).verified
    assert (fix.code, len(model.chats)) == (FIXED, 1)
    assert BUGGY.strip() in model.chats[0]["messages"][-1]["content"]


@pytest.mark.parametrize("first", [block("-"), "I cannot see the code."])
async def test_a_model_that_makes_no_calls_gets_short_fresh_tries(fix, model, first):
    result = await fix(first, line("/"), "Hm.", block("*"))
    assert (result.verified, result.files_changed, fix.code) == (True, ("calc.py",), FIXED)
    assert fix.misses[1:] == ["the check fails", "it changed nothing"]
    assert ["tools" in chat for chat in model.chats] == [True, False, False, False]
    tasks = [chat["messages"][1:] for chat in model.chats[1:]]
    for [a], [b] in pairwise(tasks):
        assert BUGGY.strip() in commonprefix([a["content"], b["content"]])  # noqa: RUF071


async def test_a_template_with_no_calls_starts_so_and_is_held_to_real_lines(fix, model):
    model.routes["/props"] = NO_CALLS
    assert (await fix(line("-"), line("-"), "Hm.", line("*"))).verified
    first, _, third, fourth = model.chats
    assert "tools" not in first
    assert '("y = x + 2" | "return y")' in first["grammar"]
    assert "```" in third["grammar"]
    assert first["temperature"] < fourth["temperature"]
    assert fix.misses[:2] == ["the check fails", "it changed nothing"]


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({}, SHORT_TRIES),
        ({"tries": 1}, 1),
        ({"tries": 2, "rules": [{"task": "code-implement", "tries": 3}]}, 3),
    ],
)
async def test_the_tries_end_and_leave_nothing(fix, model, settings, count):
    result = await fix(*[block("-")] * (SHORT_TRIES + 1), **settings)
    assert (result.attempts[0].cause, len(model.chats), fix.code) == ("check_failed", count, BUGGY)


async def test_a_model_with_native_calls_keeps_the_plain_loop(fix, model):
    result = await fix(edit("*"), call("read_file", path="calc.py"), block("-"))
    assert (result.verified, result.text, fix.code, fix.misses) == (True, block("-"), FIXED, [])
    assert all("tools" in chat for chat in model.chats)


async def test_it_starts_afresh_too_and_hears_of_its_miss(fix, model):
    assert (await fix(edit("-"), "Done.", edit("*"), "Done.", check_retries=0)).verified
    [first], [second] = (model.chats[at]["messages"][1:] for at in (0, 2))
    assert "+    y = x - 2" in second["content"].removeprefix(first["content"])
    assert second["content"].startswith(first["content"])


async def test_its_tries_are_few(fix, model):
    result = await fix(*[edit("-"), "Done."] * (LONG_TRIES + 1), check_retries=0)
    assert (result.outcome, len(model.chats), fix.code) == ("declined", 2 * LONG_TRIES, BUGGY)


REPRODUCE = [
    call("write_file", path="test_bug.py", content=TEST),
    call("shell", command=f"{sys.executable} -BS test_bug.py", reproduces=True),
]


@pytest.fixture
def unchecked(fix, user, model):
    user.install("bwrap")

    def unchecked(*replies, window=64_000, **settings):
        agents = {"local": model.agent(context_tokens=window)}
        return fix(*replies, check=None, agents=agents, **settings)

    return unchecked


@pytest.mark.parametrize(("window", "is_asked"), [(64_000, True), (8_000, False)])
async def test_only_a_capable_model_is_asked_to_reproduce_a_bug(unchecked, model, window, is_asked):
    await unchecked("Hello.", window=window)
    assert ("reproduces" in str(model.chats)) == is_asked


async def test_its_own_test_guides_the_tries_and_verifies_nothing(unchecked, fix, user, model):
    wrong = [edit("-"), "Done.", "Really."]
    result = await unchecked(*REPRODUCE, *wrong, edit("*"), "Done.", check_retries=1)
    assert (result.outcome, result.verified, fix.code) == ("done", None, FIXED)
    assert (user.project / "test_bug.py").read_text() == TEST
    fed_back, afresh = (model.chats[at]["messages"] for at in (4, 5))
    assert "AssertionError" in fed_back[-1]["content"]
    assert [each["role"] for each in afresh[2:]] == ["assistant", "tool"] * 2
    assert "AssertionError" in afresh[-1]["content"]


REWRITTEN = [
    call("read_file", path="test_calc.py"),
    call("write_file", path="test_calc.py", content=f"{TEST}assert double(4) == 8\n"),
    call("shell", command=f"{sys.executable} -BS test_calc.py", reproduces=True),
]
BY_SHELL = [call("shell", command=f"printf '{TEST}' > test_bug.py"), REPRODUCE[1]]


@pytest.mark.parametrize("written", [REWRITTEN, BY_SHELL])
@pytest.mark.parametrize(("second", "outcome"), [("*", "done"), ("/", "declined")])
async def test_its_test_is_put_back_however_it_was_written(
    unchecked, model, written, second, outcome
):
    tries = edit("-"), "Done.", edit(second), "Done."
    assert (await unchecked(*written, *tries, check_retries=0, tries=2)).outcome == outcome
    saved, failed = (m["content"] for m in model.chats[-2]["messages"] if m["role"] == "tool")
    assert (saved[:5], "AssertionError" in failed) == ("Saved", True)


async def test_a_test_that_failed_only_for_a_wrong_edit_is_dropped_with_it(unchecked, fix):
    test = call("write_file", path="test_bug.py", content=TEST.replace("6", "5"))
    result = await unchecked(edit("-"), test, REPRODUCE[1], "Done.", "Fine.", check_retries=0)
    assert (result.outcome, fix.code, len(fix.misses)) == ("done", BUGGY, 1)


async def test_a_test_that_passes_at_once_guides_nothing(unchecked, fix, model):
    result = await unchecked(edit("*"), *REPRODUCE, "Done.")
    assert (result.outcome, len(of(fix.events, ev.ToolStarted))) == ("done", 3)


async def test_so_does_a_local_command(fix, user):
    once = script("[ -e ~/ran ] && echo 'double = lambda x: 6' > calc.py; touch ~/ran; touch junk")
    assert (await fix(agents={"local": once}, tries=2)).verified
    assert fix.misses == ["the check fails"]


async def test_a_call_in_text_is_checked_at_once(fix, model):
    made = '<tool_call>{"name":"edit_file","arguments":{"path":"calc.py","old":"+","new":"*"}}'
    assert (await fix(made, "And more.")).verified
    assert len(model.chats) == 1


@pytest.mark.parametrize(
    "again", [edit("*"), call("edit_file", path="test_calc.py", old="6", new="5")]
)
async def test_a_try_that_changes_the_tests_to_pass_does_not_win(fix, user, again):
    cheat = call("edit_file", path="test_calc.py", old="6", new="5")
    result = await fix(cheat, "Done.", again, "Done.", tries=2)
    is_fixed = again == edit("*")
    assert (result.outcome, result.verified) == ("done", is_fixed)
    assert fix.misses == ["the check passes only with its edits to test_calc.py"]
    assert ((user.project / "test_calc.py").read_text() == TEST) == is_fixed


async def test_a_real_fix_keeps_the_test_that_came_with_it(fix, user):
    more = call("edit_file", path="test_calc.py", old="6", new="6\nassert double(0) == 0")
    result = await fix((edit("*"), more), "Done.", tries=2)
    assert (result.verified, result.tests_changed) == (True, ("test_calc.py",))
    assert "double(0)" in (user.project / "test_calc.py").read_text()


async def test_undo_and_later_turns_know_only_the_try_that_won(fix, model):
    async def then(session):
        await turn(session, "Thanks")
        await send(session, ev.Undo())

    await fix(block("-"), line("*"), then=then)
    assert fix.code == BUGGY
    assert b"x * 2" in model.posts[-1].body
    assert b"x - 2" not in model.posts[-1].body


async def test_a_weak_model_is_offered_few_tools_and_has_the_code_found_for_it(fix, model):
    model.routes["/props"] = NO_CALLS
    await fix('read_file("test_calc.py")', block("*"), "APPLY", prompt="make it double", check=None)
    system, task = model.chats[0]["messages"]
    assert len(system["content"]) < 500
    assert BUGGY.strip() in task["content"]
    assert TEST in model.chats[1]["messages"][-1]["content"]
    assert fix.code == FIXED


@pytest.mark.parametrize(
    ("replies", "code", "warnings"),
    [
        ([block("*"), "APPLY"], FIXED, []),
        ([block("* ("), "APPLY", block("*")], FIXED, ["calc.py was not applied"]),
        (
            [block("* ("), "APPLY", "It is fixed."],
            BUGGY,
            ["calc.py was not applied", "None of the code"],
        ),
        (
            [block("* (") + "\nnew.py\n```python\nx = 1\n```", "APPLY"],
            BUGGY,
            ["calc.py was not applied"],
        ),
        ([ELSEWHERE, "APPLY", ELSEWHERE], BUGGY, ["None of the code"]),
    ],
)
async def test_code_that_is_not_applied_is_warned_of(fix, model, replies, code, warnings):
    model.routes["/props"] = NO_CALLS
    await fix(*replies, prompt="Mend calc.py", check=None)
    assert (fix.code, len(model.chats)) == (code, len(replies))
    _text_calls, *said = (each.text for each in of(fix.events, ev.Warned))
    assert all(part in text for part, text in zip(warnings, said, strict=True))


@pytest.mark.parametrize("says", ["I will now change calc.py:", "Ich ändere jetzt calc.py:"])
async def test_a_model_that_only_announces_its_work_is_nudged_once(fix, model, says):
    assert (await fix(says, says, says, check=None)).outcome == "done"
    assert len(model.chats) == 2


async def test_a_read_counts_for_a_write_only_once_the_model_has_had_it(fix):
    blind = call("read_file", path="calc.py"), call("write_file", path="calc.py", content="x")
    await fix(blind, check=None)
    assert fix.code == BUGGY


@pytest.mark.parametrize(("name", "wins"), [("add.sh", True), ("run_tests.sh", False)])
async def test_a_script_that_the_check_runs_may_be_fixed_unless_it_is_the_runner(user, name, wins):
    (user.project / name).write_text("exit 1\n")
    user.configure(agents={"local": script(f"echo 'exit 0' > {name}")}, tries=2)
    assert user.json("run", "Fix it.", "--check", f"sh {name}")["verified"] == wins


HALF_FITS = "```diff\n+++ b/calc.py\n@@\n-    y = x + 2\n+    y = x - 2\n@@\n-    gone\n+    y\n```"


async def test_a_patch_that_fits_in_part_is_not_applied_and_the_model_is_told(fix, model):
    await fix(HALF_FITS, "APPLY", "I cannot.", prompt="Mend @calc.py", check=None)
    assert fix.code == BUGGY
    assert "does not fit calc.py" in model.chats[-1]["messages"][-1]["content"]
    assert "not applied" in of(fix.events, ev.Warned)[0].text


async def test_in_a_short_try_such_a_patch_is_a_miss(fix, model):
    model.routes["/props"] = NO_CALLS
    await fix(HALF_FITS, line("*"))
    assert (fix.code, fix.misses) == (FIXED, ["it changed nothing"])
