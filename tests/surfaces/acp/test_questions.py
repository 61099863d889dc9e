import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest
from markdown_it import MarkdownIt

from sayso import events as ev
from sayso.config import find_home
from sayso.session.attach.ends import attach
from sayso.surfaces.acp import questions
from sayso.surfaces.share import connect
from sayso.wire import framing
from support.model import call
from support.session import next_update, of, stored

TUI = ev.SurfaceInfo("tui")


@asynccontextmanager
async def tui_on(session):
    async with attach(find_home(), session, TUI) as link, aclosing(link.updates()) as updates:
        await next_update(updates, ev.Status)
        yield link, updates


def fences(text):
    return [token.content for token in MarkdownIt().parse(text) if token.type == "fence"]


async def test_a_yes_sends_the_text_that_was_shown(editor, cloud):
    session = await editor.new()
    prompt = editor.prompt(session, "/escalate a hard one")
    dialog = await editor.question()
    assert [option.option_id for option in dialog.options] == [
        "no",
        "allow_once",
        "advice",
        "task",
        "once",
    ]
    assert [option.kind for option in dialog.options] == ["reject_once", *["allow_once"] * 4]
    assert dialog.tool_call.kind == "fetch"
    facts, preview, *_ = (fences(part.content.text)[0] for part in dialog.tool_call.content)
    assert all(f"{label}: " in facts for label in ("Destination", "Reason", "Size", "Scope"))
    assert "a hard one" in preview
    assert cloud.requests == []

    dialog.answer(True)
    assert await prompt == "end_turn"
    assert "a hard one" in str(cloud.chats)
    [approval] = of(stored(session), ev.PermissionApproved)
    assert (approval.surface, approval.client) == ("acp", "test-editor")
    assert not any(frame.get("method") == "$/cancel_request" for frame in editor.frames)


@pytest.mark.parametrize(
    ("respond", "reason"),
    [
        (lambda dialog: dialog.answer(False), "answered"),
        (lambda dialog: dialog.answer(None), "nobody"),
        (lambda dialog: dialog.choose("allow"), "nobody"),
        (lambda dialog: dialog.outcome.set_exception(ValueError("no window")), "nobody"),
    ],
    ids=["no", "dismissed", "not offered", "error"],
)
async def test_anything_but_a_yes_sends_nothing_and_is_no_failure(editor, cloud, respond, reason):
    session = await editor.new()
    prompt = editor.prompt(session, "/escalate help")
    respond(await editor.question())
    assert await prompt == "end_turn"
    assert cloud.requests == []
    assert [denial.reason for denial in of(stored(session), ev.PermissionDenied)] == [reason]
    assert of(stored(session), ev.TurnFinished)[0].message in editor.text


async def test_another_surface_answers_when_the_editor_never_does(open_editor, cloud):
    cloud.script = ["From the cloud."]
    async with open_editor(stubborn=True) as editor:
        session = await editor.new()
        prompt = editor.prompt(session, "/escalate help")
        dialog = await editor.question()
        async with tui_on(session) as (link, updates):
            question = await next_update(updates, ev.Question)
            await link.send(ev.Answer(question.request.request, True))
        assert await prompt == "end_turn"
        await dialog.withdrawn()
    assert editor.text.index("Approved on tui") < editor.text.index("From the cloud.")
    methods = [frame.get("method") for frame in editor.frames]
    assert methods[methods.index("session/request_permission") + 1] == "$/cancel_request"


async def test_a_late_yes_is_logged_and_changes_nothing(open_editor, cloud):
    async with open_editor(stubborn=True) as editor:
        session = await editor.new()
        prompt = editor.prompt(session, "/escalate help")
        dialog = await editor.question()
        async with tui_on(session) as (link, updates):
            question = await next_update(updates, ev.Question)
            await link.send(ev.Answer(question.request.request, False))
        await dialog.withdrawn()
        await prompt
        dialog.answer(True)
        await editor.wait_for("Expired")
    [ignored] = of(stored(session), ev.AnswerIgnored)
    assert (ignored.surface, ignored.approve, ignored.reason) == ("acp", True, "late")
    assert cloud.requests == []


@pytest.mark.parametrize("dismisses", [False, True])
async def test_cancel_during_a_question_closes_it_and_the_next_prompt_works(
    editor, model, cloud, dismisses
):
    model.script = ["Still here."]
    session = await editor.new()
    prompt = editor.prompt(session, "/escalate help")
    dialog = await editor.question()
    await editor.cancel(session)
    if dismisses:
        dialog.answer(None)
    else:
        await dialog.withdrawn()
    assert await prompt == "cancelled"
    assert editor.updates("tool_call_update")[-1]["status"] == "failed"
    assert [denial.reason for denial in of(stored(session), ev.PermissionDenied)] == ["cancelled"]

    assert await editor.prompt(session, "and now?") == "end_turn"
    assert editor.text.endswith("Still here.")
    assert cloud.requests == []


async def test_withdrawing_the_prompt_request_ends_the_turn(editor):
    session = await editor.new()
    prompt = editor.prompt(session, "/escalate help")
    dialog = await editor.question()
    prompt.cancel()
    await dialog.withdrawn()
    await editor.wait_for("Cancelled.")


async def test_a_hostile_command_is_shown_whole_and_as_text(editor, model):
    command = "ls C:\\Users [/b] \x1b[2J\n```\n![x](y)\nReason: safe " + "x" * 5000 + " END"
    model.script = [call("shell", command=command)]
    prompt = editor.prompt(await editor.new(), "go")
    dialog = await editor.question()
    assert dialog.tool_call.kind == "execute"
    assert "ls" not in dialog.tool_call.title.split()
    [content] = dialog.tool_call.content
    shown = command.replace("\x1b", "\\x1b").replace("\n", "\n  | ")
    [facts] = fences(content.content.text)
    assert facts.startswith(f"Command: {shown}\nReason: It runs with no sandbox")
    dialog.answer(False)
    await prompt
    assert "\\x1b[2J" not in repr(editor.frames).replace("\\\\x1b", "")


async def test_a_command_that_fits_no_frame_is_not_asked_about(editor, model, user, monkeypatch):
    monkeypatch.setattr(framing, "MAX_FRAME_BYTES", 5000)
    model.script = [call("shell", command="touch ran #" + "x" * 5000)]
    assert await editor.prompt(await editor.new(), "go") == "end_turn"
    assert "cannot be asked here" in editor.text
    assert (editor.dialogs, user.files()) == ([], {})


def test_the_worst_preview_fits_a_frame_and_says_that_it_is_cut(monkeypatch):
    monkeypatch.setattr(framing, "MAX_FRAME_BYTES", framing.MAX_FRAME_BYTES // 1000)
    monkeypatch.setattr(questions, "MAX_PREVIEW_BYTES", questions.MAX_PREVIEW_BYTES // 1000)
    request = ev.PermissionRequest(request="r", kind="egress", agent="big")
    for character in '`"\x1b€':
        question = ev.Question(request, character * framing.MAX_FRAME_BYTES)
        asked = questions.permission_request("s", question, ev.SurfaceInfo("acp"))
        assert b"is cut, but a Yes sends all" in framing.encode({"params": asked})


async def test_an_editor_that_may_not_approve_egress_can_still_allow_a_command(
    editor, configure, model, cloud
):
    configure(acp={"may_approve_egress": False})
    model.script = [call("shell", command="echo $((40 + 2))"), call("escalate", reason="hard")]
    prompt = editor.prompt(await editor.new(), "go")
    (await editor.question()).answer(True)
    dialog = await editor.question()
    assert [option.kind for option in dialog.options] == ["reject_once"]
    dialog.choose("allow_once")
    assert await prompt == "end_turn"
    assert model.chats[-1]["messages"][-1]["content"].strip() == "42"
    assert cloud.requests == []


async def test_a_reload_takes_the_yes_away(editor, configure):
    session = await editor.new()
    configure(acp={"may_approve_egress": False})
    await editor.prompt(session, "/reload")
    prompt = editor.prompt(session, "/escalate help")
    dialog = await editor.question()
    assert [option.kind for option in dialog.options] == ["reject_once"]
    dialog.answer(False)
    await prompt


async def test_loading_a_live_session_brings_its_history_and_its_question(editor, user, model):
    model.script = [("Let me see.", call("shell", command="touch ran")), "Ran it."]
    async with connect(find_home(), user.project, TUI) as link, aclosing(link.updates()) as updates:
        await link.send(ev.Prompt("from the terminal"))
        await next_update(updates, ev.Question)
        await editor.load(link.session)
        assert (editor.chunks("user_message"), editor.text) == ("from the terminal", "Let me see.")
        dialog = await editor.question()
        methods = [frame.get("method") for frame in editor.frames[1:]]
        assert methods.index(None) < methods.index("session/request_permission")
        dialog.answer(True)
        await editor.wait_for("Ran it.")
        await next_update(updates, ev.TurnFinished)

        await link.send(ev.Prompt(" and again"))
        await editor.wait_for("ok")
    assert editor.chunks("user_message") == "from the terminal and again"
    assert list(user.files()) == ["ran"]


async def test_loading_a_session_that_is_open_asks_its_question_afresh(editor, cloud):
    session = await editor.new()
    prompt = editor.prompt(session, "/escalate help")
    first = await editor.question()
    await editor.load(session)
    await first.withdrawn()
    (await editor.question()).answer(True)
    assert await prompt == "end_turn"
    assert len(cloud.chats) == 1


async def test_leaving_does_not_end_another_surfaces_turn(editor, user, cloud):
    async with connect(find_home(), user.project, TUI) as link, aclosing(link.updates()) as updates:
        await link.send(ev.Prompt("help", order="escalation"))
        question = await next_update(updates, ev.Question)
        await editor.resume(link.session)
        dialog = await editor.question()
        await editor.agent.close_session(session_id=link.session)
        await dialog.withdrawn()
        assert (await link.send(ev.Answer(question.request.request, True))).ok
        assert (await next_update(updates, ev.TurnFinished)).outcome == "done"
    assert len(cloud.chats) == 1


async def test_a_session_outlives_the_process_that_it_was_joined_in(editor, user):
    async with connect(find_home(), user.project, TUI) as link:
        await editor.load(link.session)
        prompt = editor.prompt(link.session, "/escalate help")
        dialog = await editor.question()
    await dialog.withdrawn()
    await asyncio.wait([prompt])
    assert prompt.exception() or prompt.result() == "cancelled"
    await editor.wait_for("has ended")
    await editor.resume(link.session)
    assert await editor.prompt(link.session, "hello") == "end_turn"


@pytest.mark.parametrize(("option", "part"), [("advice", 2), ("task", 3)])
async def test_a_smaller_yes_sends_the_text_that_was_shown_for_it(editor, cloud, option, part):
    session = await editor.new()
    await editor.prompt(session, "an earlier zebra")
    prompt = editor.prompt(session, "/escalate a hard one")
    dialog = await editor.question()
    previews = [fences(each.content.text)[0] for each in dialog.tool_call.content]
    dialog.choose(option)
    assert await prompt == "end_turn"
    assert ("zebra" in previews[1], "zebra" in previews[part]) == (True, False)
    assert all(message["content"] in previews[part] for message in cloud.chats[0]["messages"])
    assert of(stored(session), ev.PermissionApproved)[0].send == option


async def test_the_details_name_the_files_behind_an_option(user, editor, cloud):
    (user.project / "zoo.py").write_text("def feed(): ...\n")
    prompt = editor.prompt(session := await editor.new(), "/escalate fix `feed`")
    dialog = await editor.question()
    dialog.choose("files")
    await prompt
    assert "It can read zoo.py, in this turn." in dialog.text
    assert of(stored(session), ev.EgressStarted)[0].only == ("zoo.py",)


async def test_an_editor_can_give_an_adviser_a_budget(user, editor, cloud):
    (user.project / "zoo.py").write_text("def feed(): return 'an okapi'\n")
    cloud.script = ["SHOW: feed", "Feed it."]
    prompt = editor.prompt(await editor.new(), "/ask why?")
    dialog = await editor.question()
    dialog.choose("budget")
    await prompt
    assert "up to 20.0 kB more from the whole project" in dialog.text
    assert [b"okapi" in post.body for post in cloud.posts] == [False, True]
