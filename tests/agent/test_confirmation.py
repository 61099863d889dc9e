"""Code blocks and quoted calls, through a whole session."""

import json

import pytest

from sayso import events as ev
from sayso.core.summaries import result_of
from support.model import call, delta
from support.session import live, of, turn

pytestmark = pytest.mark.real

BUGGY = "def add(a, b):\n    return a - b\n"
FIXED = BUGGY.replace("-", "+")
BLOCK = f"Nein, es subtrahiert.\n```python\n{FIXED}```"
EDIT = {"name": "edit_file", "arguments": {"path": "calc.py", "old": "-", "new": "+"}}
WRITTEN = f"<tool_call>{json.dumps(EDIT)}</tool_call>"
EXAMPLES = [
    f"So sieht ein Aufruf aus.\n{WRITTEN}\nIch führe ihn nicht aus.",
    f"Zum Beispiel könnte man schreiben:\n{WRITTEN}",
    f"例えば、こう書きます。\n```json\n{json.dumps(EDIT)}\n```",
    'Oto przykład.\nedit_file("calc.py", "-", "+")',
]
NO_CALLS = {"chat_template_caps": {"supports_tools": True, "supports_tool_calls": False}}


@pytest.fixture(params=[{}, NO_CALLS], ids=["with tools", "with no calls"])
def ask(request, user, model):
    model.routes["/props"] = request.param

    async def ask(prompt, *replies, check=None, then=None):
        (user.project / "calc.py").write_text(BUGGY)
        user.configure(agents={"local": model.agent()}, local_only=True)
        model.script.extend(replies)
        async with live(user) as session:
            ask.events = (await turn(session, prompt, check=check)).events
            result = result_of(session.id, session.state.latest)
            if then:
                await turn(session, then)
        ask.code = (user.project / "calc.py").read_text()
        return result

    return ask


@pytest.mark.parametrize(
    ("prompt", "answer", "is_warned"),
    [
        ("Is add in calc.py correct? Just curious.", "SHOW", False),
        ("Ist add in calc.py richtig? Nur aus Neugier.", "Done.", True),
        ("ist add in calc.py richtig", BLOCK, True),
        ("is add in calc.py correct", "I would not APPLY it.", True),
    ],
)
async def test_a_question_changes_no_file_and_gets_its_answer(ask, prompt, answer, is_warned):
    result = await ask(prompt, BLOCK, answer)
    assert (result.outcome, result.text, ask.code) == ("done", BLOCK, BUGGY)
    assert any("calls as text" not in each.text for each in of(ask.events, ev.Warned)) == is_warned


@pytest.mark.parametrize(
    "answer",
    [
        "APPLY",
        "**Apply**.",
        [delta("stop", reasoning_content="APPLY")],
        WRITTEN,
        call("edit_file", **EDIT["arguments"]),
    ],
)
async def test_a_block_is_an_edit_once_the_model_confirms_it(ask, answer):
    await ask("Kannst du add in calc.py reparieren?", BLOCK, answer)
    assert ask.code == FIXED


async def test_the_question_is_cheap_and_no_part_of_the_conversation(ask, model):
    model.routes["/props"] = NO_CALLS
    result = await ask("Repariere calc.py", BLOCK, "APPLY", then="Danke")
    first, aside, later = model.chats
    assert aside["messages"][:-2] == first["messages"]
    assert aside["grammar"] == 'root ::= "APPLY" | "SHOW"'
    assert result.text == BLOCK
    assert "APPLY" not in str(later)


async def test_the_answer_to_the_question_is_not_shown(play, host):
    await play(EXAMPLES[0], "SHOW")
    assert "".join(each.text for each in host.shown if isinstance(each, ev.Delta)) == EXAMPLES[0]


async def test_a_model_with_native_calls_only_shows_its_blocks(ask, model):
    await ask("Mend calc.py", call("read_file", path="calc.py"), BLOCK, "APPLY")
    assert (ask.code, len(model.chats)) == (BUGGY, 2)


@pytest.mark.parametrize("reply", [BLOCK, f"Ich ändere das:\n{WRITTEN}"])
async def test_under_a_failing_check_an_edit_needs_no_confirmation(ask, model, reply):
    await ask("Repariere calc.py", reply, check="grep -q + calc.py")
    assert (ask.code, len(model.chats)) == (FIXED, 1)


@pytest.mark.parametrize(("answer", "names"), [("RENAME", ["sub"]), ("ADD", ["add", "sub"])])
async def test_the_model_says_whether_a_like_function_is_a_rename(ask, answer, names):
    block = f"```python\n{BUGGY.replace('add', 'sub')}```"
    await ask("W calc.py zmień add na sub", block, "APPLY", answer)
    assert [name for name in ("add", "sub") if f"def {name}" in ask.code] == names


@pytest.mark.parametrize("example", EXAMPLES)
@pytest.mark.parametrize("answer", ["SHOW", "Done.", None], ids=["no", "done", "repeats"])
async def test_a_quoted_call_does_not_run(ask, example, answer):
    result = await ask("Wie sieht ein Aufruf aus", example, *[answer or example] * 5)
    assert (result.outcome, result.text, ask.code) == ("done", example, BUGGY)
    assert not of(ask.events, ev.ToolStarted)


@pytest.mark.parametrize(
    "replies", [[WRITTEN], [f"Ich ändere das.\n{WRITTEN}"], [f"Ich ändere das:\n{WRITTEN}", "RUN"]]
)
async def test_a_real_call_in_text_runs(ask, replies):
    result = await ask("Repariere calc.py", *replies, "Fertig.")
    assert (result.text, ask.code) == ("Fertig.", FIXED)
