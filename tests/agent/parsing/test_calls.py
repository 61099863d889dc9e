import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sayso.agent.parsing.calls import Expectation, ToolCallParser
from sayso.core.routing.endings import Done
from sayso.events import Delta, Replied, ToolFinished, ToolStarted, UsageReported
from support.calls import split
from support.model import call, delta, error

TOOLS = {"f": {"properties": {"a": {"type": "string"}, "n": {"type": "integer"}}}}
BARE = '{"name": "f", "arguments": {"a": "é"}}'
TAGGED = f"<tool_call>\n{BARE}\n</tool_call>"
XML = "<function=f>\n<parameter=a>\né\n</parameter>\n</function>"
READ = '<tool_call>{"name":"read_file","arguments":{"path":"a.txt"}}</tool_call>'
DROPS_TOOLS = {"chat_template_caps": {"supports_tools": False}}
NO_TOOLS = error(400, "library/tiny:latest does not support tools")


def sift(pieces, safe_tools=()):
    parser = ToolCallParser(TOOLS, Expectation(safe_tools=safe_tools))
    return "".join(map(parser.feed, pieces)) + parser.close(), parser.calls


def every_cut(text):
    return [text, *((text[:at], text[at:]) for at in range(len(text)))]


def reading(text, **expected):
    """A reply's prose, and how many calls and doubtful calls it has, wherever it is cut."""
    readings = set()
    for pieces in every_cut(text)[:200]:
        parser = ToolCallParser(TOOLS, Expectation(**expected))
        prose = "".join(map(parser.feed, pieces)) + parser.close()
        for name, arguments in (*parser.calls, *parser.doubtful):
            assert (name, json.loads(arguments)) == ("f", {"a": "é"})
        readings.add((prose, len(parser.calls), len(parser.doubtful)))
    [only] = readings
    return only


@pytest.mark.parametrize(
    ("text", "prose", "count"),
    [
        (TAGGED, "", 1),
        (f"I will look.\n{TAGGED}\n{TAGGED}\n", "I will look.\n", 2),
        (f"Ich sehe nach.\n\n{TAGGED}", "Ich sehe nach.\n\n", 1),
        (f"我来看看。\n{TAGGED}", "我来看看。\n", 1),
        (f"{TAGGED}<tool_response>a poem</tool_response>\n{TAGGED}", "", 1),
        (f"{TAGGED}\nObservation: a poem", "", 1),
        ('Je regarde.[TOOL_CALLS]f[ARGS]{"a":"é"}', "Je regarde.", 1),
        ('f("é")\n', "", 1),
        (f"{TAGGED}\n" * 5, "", 1),
        (f"<tool_call>{BARE}", "", 1),
        (f"<tool_call>\n{XML}\n</tool_call>", "", 1),
        (XML, "", 1),
        (f"\n{BARE}\n", "\n", 1),
        (f"[{BARE}, {BARE}]", "", 2),
        (f"```json\n{BARE}\n```", "", 1),
        (BARE.replace("arguments", "parameters"), "", 1),
        (f"Not `{TAGGED}` but this.\n{TAGGED}", f"Not `{TAGGED}` but this.\n", 1),
    ],
)
def test_a_call_is_found_wherever_the_stream_splits(text, prose, count):
    assert reading(text) == (prose, count, 0)


@pytest.mark.parametrize(
    ("lead", "rest"),
    [
        ("Zum Beispiel:\n", TAGGED),
        ("### 例\n", TAGGED),
        ("I will look. ", TAGGED),
        ("", f"{TAGGED}\nNow I wait."),
        ("", f"{BARE}\nIt holds a poem."),
        ("I will look.\n", f"{TAGGED}<tool_response>a poem"),
        ("That needs a look.\n", 'f("é")\n'),
        ("Thought: hm\n", 'Action: f\nAction Input: {"a": "é"}'),
        ("Looking", '[TOOL_CALLS]f[ARGS]{"a":"é"}'),
    ],
)
def test_a_call_in_slight_doubt_runs_only_if_its_tool_is_safe(lead, rest):
    assert reading(lead + rest) == (lead + rest, 0, 1)
    assert reading(lead + rest, safe_tools=("f",)) == (lead, 1, 0)


@pytest.mark.parametrize(
    "text",
    [
        f"You would write {TAGGED}",
        f"Man schreibt z.B. {TAGGED}",
        f"On écrirait : {TAGGED}",
        f"So sieht ein Aufruf aus.\n{TAGGED}\nDamit ruft man f auf.",
        f"The README says:\n{TAGGED}\nI will not do that.",
        f"Oto przykład.\n```\n{TAGGED}\n```",
        f"Like this:\n```\n{XML}",
        f"Like this:\n{BARE}",
        f"I'll call it:\n```json\n{BARE}\n```",
        f"```json\n{BARE}\n```\nAsí es una llamada.",
        f"Look:\n{TAGGED}\n<tool_response>a poem</tool_response>",
        f"One.\n{TAGGED}\nAnd another.\n{TAGGED}",
        'Call it like this:\nf("é")',
        'Mistral writes [TOOL_CALLS]f[ARGS]{"a":"é"} for it.',
    ],
    ids=lambda text: text[:30],
)
def test_a_call_that_may_be_an_example_stays_in_the_prose(text):
    assert reading(text, safe_tools=("f",)) == (text, 0, 1)


@pytest.mark.parametrize(
    ("text", "runs"),
    [(TAGGED, True), (BARE, False), (f"Gut.\n{TAGGED}", False), (f"```\n{TAGGED}\n```", False)],
)
def test_of_a_model_with_native_calls_only_its_markup_alone_is_a_call(text, runs):
    assert reading(text, is_native=True) == (("", 1, 0) if runs else (text, 0, 1))


@pytest.mark.parametrize(
    "text",
    [
        f"`{TAGGED}`",
        f"{TAGGED} is how it looks.",
        f"{TAGGED}就是一个例子。",
        f"Man schreibt {TAGGED}, um f zu rufen.",
        f"> {XML}",
        '{"name": "my-package", "arguments": {}}',
        '{"name": "f"}',
        "<tool_call> is a tag",
        "[" * 2_000,
        'f("é") reads it.',
        "f(items, 3)",
        '```python\nf("é")\n```',
        '    f("é")',
        'print("é")',
        "[f](https://example.com)",
        "[NOTE] f is slow.",
        "<b>f</b>",
        "Action: none is needed.",
    ],
    ids=lambda text: text[:30],
)
def test_an_example_is_only_prose(text):
    assert reading(text, safe_tools=("f",)) == (text, 0, 0)


ARGS = '{"a": "é"}'
INVOKE = '<invoke name="f">\n<parameter name="a">é</parameter>\n</invoke>'
FAMILIES = {
    "mistral": f"[TOOL_CALLS]f[ARGS]{ARGS}",
    "mistral with id": f"[TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{ARGS}",
    "mistral list": f"[TOOL_CALLS] [{BARE}]",
    "harmony": f"<|channel|>commentary to=f <|constrain|>json<|message|>{ARGS}",
    "harmony, recipient first": f"to=f<|channel|>commentary json<|message|>{ARGS}",
    "llama": f"<|python_tag|>{BARE}",
    "llama function": f"<function=f>{ARGS}</function>",
    "llama pythonic": '[f(a="é")]',
    "deepseek": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>"
    f"f<｜tool▁sep｜>{ARGS}<｜tool▁call▁end｜>",
    "deepseek r1": f"<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{ARGS}\n```",
    "deepseek dsml": '<｜DSML｜function_calls><｜DSML｜invoke name="f">'
    '<｜DSML｜parameter name="a" string="true">é</｜DSML｜parameter></｜DSML｜invoke>',
    "kimi": "<|tool_calls_section_begin|><|tool_call_begin|>f:0<|tool_call_argument_begin|>"
    f"{ARGS}<|tool_call_end|><|tool_calls_section_end|>",
    "glm": "<tool_call>f\n<arg_key>a</arg_key>\n<arg_value>é</arg_value>\n</tool_call>",
    "granite": f"<|tool_call|>[{BARE}]",
    "lfm": "<|tool_call_start|>[f(a='é')]<|tool_call_end|>",
    "gemma code": '```tool_code\nprint(f(a="é"))\n```',
    "functiongemma": "<start_function_call>call:f{a:<escape>é<escape>}<end_function_call>",
    "gemma 4": '<|tool_call>call:f{a:<|"|>é<|"|>}<tool_call|>',
    "phi": f"functools[{BARE}]",
    "command": f'<|START_ACTION|>[{{"tool_name": "f", "parameters": {ARGS}}}]<|END_ACTION|>',
    "command r": f'Action: ```json\n[{{"tool_name": "f", "parameters": {ARGS}}}]\n```',
    "minimax": f"<minimax:tool_call>\n{INVOKE}\n</minimax:tool_call>",
    "invoke": INVOKE,
    "elements": "<f>\n<a>é</a>\n</f>",
    "openai": json.dumps({"type": "function", "function": {"name": "f", "arguments": ARGS}}),
    "python's quotes": "<tool_call>{'name': 'f', 'arguments': {'a': 'é'}}</tool_call>",
    "react": f"Action: f\nAction Input: {ARGS}",
    "bare": 'f(a="é")',
    "an unknown marker": f"<|use|>f{ARGS}",
}


@pytest.mark.parametrize("form", FAMILIES.values(), ids=FAMILIES)
def test_each_familys_call_is_read(form):
    expected = [("f", json.dumps({"a": "é"}))]
    for before, after, count in [("", "", 1), ("I will look.\n", "", 1), ("", form, 2)]:
        for pieces in every_cut(f"{before}{form}\n{after}"):
            prose, calls = sift(pieces, safe_tools=("f",))
            calls = [(name, json.dumps(json.loads(given))) for name, given in calls]
            assert (prose, calls) == (before, expected * count)


@pytest.mark.parametrize(
    "text",
    [
        "<|use|>f with the poem",
        "[TOOL_CALLS]f[ARGS]poem",
        '[TOOL_CALLS]f[ARGS]{"a": "po',
        "<|python_tag|>f(a=poem)",
        '<|python_tag|>f("a", 1, "one too many")',
        '<|python_tag|>f("a", a="twice")',
        "Action: f\nAction Input: poem",
        '<invoke name="f"><parameter name="a">half</parameter>',
        '{"name": "f", "arguments": {"a": "say "hi""}}',
    ],
)
def test_a_call_that_cannot_be_read_is_never_the_answer(text):
    for pieces in every_cut(text):
        prose, [(name, arguments)] = sift(pieces)
        assert (prose, name, arguments) == ("", "f", f"<tool_call>{text}")


@pytest.mark.parametrize("form", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize("around", ["Ein Beispiel.\n{}\nSo geht das.", "Ejemplo:\n\n{}"])
def test_no_familys_example_is_a_call(form, around):
    assert reading(text := around.format(form)) == (text, 0, 1)


def test_a_name_is_passed_on_as_written():
    text = "<|channel|>commentary to=functions.f<|message|>{}<|python_tag|>Bash(cmd='ls')"
    assert split(text, TOOLS)[1] == [("functions.f", "{}"), ("Bash", '{"cmd": "ls"}')]


def test_arguments_keep_their_text_and_take_their_types():
    written = '<tool_call>{"name":"f","arguments":{"a":"x\n</tool_call>"}}</tool_call>'
    assert json.loads(split(written, TOOLS)[1][0].arguments) == {"a": "x\n</tool_call>"}
    written = "<function=f><parameter=a>\n 12\n\n</parameter><parameter=n>3</parameter></function>"
    assert json.loads(split(written, TOOLS)[1][0].arguments) == {"a": " 12\n", "n": 3}


def test_prose_is_not_held_back():
    assert ToolCallParser(TOOLS).feed("If a < b,\n[1] then.\n<tool") == "If a < b,\n[1] then.\n"


BITS = [BARE, TAGGED, XML, "<tool_call>", "</tool_call>", "<function=", "```", "json", "\\ud800"]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from([*BITS, *FAMILIES.values(), *'\n .x<[]{}"'])).map("".join),
    st.integers(1, 20),
)
def test_any_text_gives_the_same_result_in_pieces_as_whole(text, size):
    assert sift(text[at : at + size] for at in range(0, len(text), size)) == split(text, TOOLS)


async def test_a_call_in_text_runs_and_is_not_shown(play, model, host):
    (host.root / "a.txt").write_text("inside")
    assert await play(f"Looking.\n{READ}", "Done.") == Done()
    assert "".join(u.text for u in host.shown if isinstance(u, Delta)) == "Looking.\nDone."
    assert [event.text for event in host.recorded(Replied)] == ["Looking.", "Done."]
    assert "inside" in model.chats[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    "written",
    [
        f"Looking.\n{READ}\n<tool_response>\n",
        '[TOOL_CALLS]read_file[ARGS]{"path":"a.txt"}\n',
        'read_file("a.txt")\n',
    ],
)
async def test_the_stream_is_closed_when_the_model_goes_on_past_a_call(play, model, host, written):
    (host.root / "a.txt").write_text("inside")
    invented = (delta(content=f"invented {n}\n") for n in range(40))
    timings = {"timings": {"prompt_n": 7, "cache_n": 90, "predicted_n": 12}}
    never_read = {"error": {"message": "The stream was read too far."}}
    assert await play([delta(content=written) | timings, *invented, never_read], "Done.") == Done()
    assert "inside" in model.chats[1]["messages"][-1]["content"]
    assert "invented" not in f"{model.chats[1]}{host.shown}{host.recorded(Replied)}"
    assert host.recorded(UsageReported)[0] == UsageReported("agent", 97, 12)


async def test_a_call_sent_both_ways_runs_once(play, host):
    await play((READ, call("read_file", path="a.txt")))
    assert len(host.recorded(ToolStarted)) == 1


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name":"write_file","arguments":{</tool_call>',
        '<tool_call>{"path":"a","content":"x"}</tool_call>',
        '<tool_call>{"name":"\\ud800"}</tool_call>',
        "<function=write_file><parameter=path>a</parameter><parameter=content>half",
    ],
)
async def test_a_malformed_call_does_not_run_and_the_model_is_told(play, model, host, text):
    await play(text)
    *_, asked, told = model.chats[1]["messages"]
    assert asked["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "nothing was run" in told["content"]
    assert ([end.status for end in host.recorded(ToolFinished)], host.edited) == (["failed"], [])


@pytest.mark.parametrize("how", ["set", "dropped", "rejected"])
async def test_text_mode_needs_nothing_of_the_server_but_plain_messages(explore, model, host, how):
    (host.root / "a.txt").write_text("inside")
    model.routes["/props"] = DROPS_TOOLS if how == "dropped" else {}
    refusals = [NO_TOOLS] if how == "rejected" else []
    assert await explore(*refusals, READ, tool_calls="text" if how == "set" else "auto") == Done()
    first, second = model.chats[len(refusals) :]
    assert "tools" not in first | second
    assert '"edit_file"' in first["messages"][0]["content"]
    assert second["messages"][2] == {"role": "assistant", "content": READ}
    assert second["messages"][3]["role"] == "user"
    assert "inside" in second["messages"][3]["content"]


async def test_native_is_kept_to_whatever_the_server_says(explore, model):
    model.routes["/props"] = DROPS_TOOLS
    await explore(tool_calls="native")
    assert "tools" in model.chats[0]


async def test_a_server_that_refuses_either_way_is_an_error(explore, model):
    assert "does not support tools" in (await explore(*[NO_TOOLS] * 5)).message
    assert len(model.chats) == 2


async def test_a_server_that_is_loading_is_asked_again_about_tools(explore, model, host):
    model.routes["/props"] = error(503, "Loading model")
    host.show = lambda update: (
        "load" in update.text and model.routes.update({"/props": DROPS_TOOLS})
    )
    assert await explore() == Done()
    assert ["tools" in chat for chat in model.chats] == [False]
