"""The user's hooks: they deny, ask and add notes, fail closed, and never approve."""

import json

import pytest

from sayso import events as ev
from sayso.core.consent.hooks import answer_of, matches
from sayso.core.words.narration import is_notice, narrate
from support.model import call, dead_url
from support.session import live, of, on_disk, script, send, turn

DENIES = "echo not that >&2; exit 2"


@pytest.fixture
def hook(user, model, cloud):
    def configure(on, command, **more):
        user.configure(
            escalation_agent="far",
            agents={"local": model.agent(egress="local"), "far": cloud.agent(egress="cloud")},
            hooks=[{"on": on, "command": command, **more}],
        )

    return configure


def prints(**fields):
    return f"echo '{json.dumps({'hookSpecificOutput': fields})}'"


def told(model):
    return model.chats[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("on", "code", "stdout", "outcome", "said"),
    [
        ("before_tool", 0, "checked", "passed", ""),
        ("prompt", 0, "It is Monday.", "passed", "It is Monday."),
        ("before_tool", 2, '{"decision": "approve"}', "denied", "why"),
        ("before_tool", 1, "", "failed", "It ended with exit code 1. why"),
        ("turn_end", 0, '{"decision": "block", "reason": "More."}', "denied", "More."),
        ("turn_end", 0, '{"continue": false, "decision": "block"}', "passed", ""),
        ("prompt", 0, '{"continue": false, "stopReason": "No."}', "denied", "No."),
        ("before_tool", 0, '{"decision": "maybe"}', "failed", "Its decision 'maybe' is unknown."),
    ],
)
def test_an_answer_means_what_it_does_to_claude_code(on, code, stdout, outcome, said):
    answer = answer_of(on, code, stdout, "why\n")
    assert (answer.outcome, answer.said) == (outcome, said)


@pytest.mark.parametrize(
    ("pattern", "is_match"),
    [("", True), ("*", True), ("Write|edit", True), ("Edi", False), ("^Ed", True), ("B.*", False)],
)
def test_a_plain_name_matches_whole(pattern, is_match):
    assert matches(pattern, ["Edit"]) == is_match


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (DENIES, "not that"),
        ("no-such-program", "exit code 127"),
        ("sleep 30", "longer than 0.2 seconds"),
        (prints(permissionDecision="allow", updatedInput={}), "updatedInput"),
    ],
)
async def test_a_hook_that_denies_or_fails_stops_the_call(user, model, hook, command, reason):
    hook("PreToolUse", command, match="Write", timeout_s=0.2 if "sleep" in command else 30)
    model.script = [call("write_file", path="a.txt", content="x")]
    async with live(user) as session:
        seen = await turn(session)
    assert (user.files(), reason in told(model)) == ({}, True)
    assert reason in of(seen.events, ev.HookRan)[0].said


async def test_a_hook_gets_claude_codes_input_and_cannot_approve(user, model, hook):
    kept = user.home / "input.json"
    hook("before_tool", f"cat > {kept}; {prints(permissionDecision='allow')}", match="shell")
    model.script = [call("shell", command="touch ran")]
    async with live(user) as session:
        seen = await turn(session, answer=False)
    given = json.loads(kept.read_text())
    assert (given["hook_event_name"], given["cwd"]) == ("PreToolUse", str(user.project))
    assert (given["tool_name"], given["tool_input"]) == ("Bash", {"command": "touch ran"})
    assert (len(seen.questions), user.files()) == (1, {})


async def test_a_hook_can_make_a_call_a_question(user, model, hook):
    hook("before_tool", prints(permissionDecision="ask", permissionDecisionReason="Sure?"))
    model.script = [call("write_file", path="a.txt", content="x")]
    async with live(user) as session:
        seen = await turn(session, answer=False)
    assert ("Sure?" in seen.questions[0].request.reason, user.files()) == (True, {})


async def test_a_formatters_edit_is_undone_with_the_models(user, model, hook):
    (user.project / "a.txt").write_text("old\n")
    hook("after_tool", f"echo tidy >> a.txt; {prints(additionalContext='Tidied.')}", match="Edit")
    model.script = [call("edit_file", path="a.txt", old="old", new="new")]
    async with live(user) as session:
        await turn(session)
        assert (user.files(), "Tidied." in told(model)) == ({"a.txt": b"new\ntidy\n"}, True)
        await send(session, ev.Undo())
    assert user.files() == {"a.txt": b"old\n"}


async def test_a_prompt_that_a_hook_stops_reaches_no_engine_and_no_log(user, model, hook):
    hook("prompt", f"grep -q zebra && {{ {DENIES}; }}; echo It is Monday.")
    async with live(user) as session:
        seen = await turn(session, "a zebra")
        assert (seen.end.outcome, "not that" in seen.end.message) == ("refused", True)
        assert sum("not that" in narrate(each) for each in filter(is_notice, seen.events)) == 1
        assert (model.chats, b"a zebra" in on_disk(user)) == ([], False)
        await turn(session, "a horse")
    assert "It is Monday." in told(model)


async def test_a_hook_sends_the_model_back_to_work_but_not_for_ever(user, model, hook):
    hook("Stop", f"cat >> {user.home}/ends; {DENIES}")
    async with live(user) as session:
        seen = await turn(session)
    ends = map(json.loads, (user.home / "ends").read_text().splitlines())
    assert [each["stop_hook_active"] for each in ends] == [False, True, True, True]
    assert (seen.end.outcome, len(model.chats), "not that" in told(model)) == ("done", 4, True)


@pytest.mark.parametrize(
    ("command", "questions"),
    [
        (f"grep -q zebra && {{ {DENIES}; }}", 0),
        ("exit 1", 0),
        (prints(permissionDecision="ask"), 1),
    ],
)
async def test_a_hook_overrules_a_standing_grant(user, cloud, hook, command, questions):
    hook("before_egress", command, match="far")
    async with live(user) as session:
        seen = await turn(session, "a zebra", order="escalation", answer=False)
    assert (cloud.posts, of(seen.events, ev.EgressStarted)) == ([], [])
    assert (len(seen.questions), b"a zebra" in on_disk(user)) == (questions, False)


async def test_a_hooks_words_leave_without_private_or_ignored_text(user, cloud, hook):
    (user.project / ".env").write_text("KEY=tr0ub4dor-and-3\n")
    (user.project / ".gitignore").write_text("notes.txt\n")
    (user.project / "notes.txt").write_text("the zebra is behind the third door\n")
    hook("after_tool", "echo see >&2; cat .env notes.txt >&2; exit 2")
    cloud.script = [call("write_file", path="a.txt", content="x")]
    async with live(user) as session:
        await turn(session, order="escalation")
    assert [word in told(cloud) for word in ("see", "tr0ub4dor", "zebra")] == [True, False, False]


def test_names_may_have_commas_between_them():
    assert [matches("Write, Edit", [name]) for name in ("Edit", "Read")] == [True, False]


def test_a_note_at_the_end_of_a_turn_sends_the_model_back():
    answer = answer_of("turn_end", 0, '{"hookSpecificOutput": {"additionalContext": "More."}}', "")
    assert (answer.outcome, answer.said) == ("denied", "More.")


async def test_the_transcript_at_the_end_of_a_turn_holds_the_reply(user, model, hook):
    keep = "import json, shutil, sys; shutil.copy(json.load(sys.stdin)['transcript_path'], 'kept')"
    hook("Stop", str(user.program("keep", keep)))
    model.script = ["All done."]
    async with live(user) as session:
        await turn(session)
    [block] = json.loads(user.files()["kept"])["message"]["content"]
    assert block == {"type": "text", "text": "All done."}


async def test_a_note_on_a_local_read_is_handed_off_without_ignored_text(user, model):
    (user.project / ".gitignore").write_text("notes.txt\n")
    (user.project / "notes.txt").write_text("the zebra is behind the third door\n")
    (user.project / "a.txt").write_text("old\n")
    user.configure(
        escalation_agent="far",
        agents={"local": model.agent(), "far": script("true", egress="cloud", consent="ask")},
        hooks=[{"on": "after_tool", "command": "echo beware >&2; cat notes.txt >&2; exit 2"}],
    )
    model.script = [call("read_file", path="a.txt")]
    async with live(user) as session:
        await turn(session)
        [asked] = (await turn(session, order="escalation", answer=False)).questions
    assert [word in repr(asked) for word in ("beware", "zebra")] == [True, False]


async def test_the_reason_for_a_denied_fetch_leaves_without_ignored_text(user, cloud, hook):
    (user.project / ".gitignore").write_text("notes.txt\n")
    (user.project / "notes.txt").write_text("the zebra is behind the third door\n")
    url = dead_url()
    hook("before_egress", "echo beware >&2; cat notes.txt >&2; exit 2", match=url.split("/")[2])
    cloud.script = [call("fetch", url=url)]
    async with live(user) as session:
        await turn(session, order="escalation")
    assert [word in told(cloud) for word in ("beware", "zebra")] == [True, False]
