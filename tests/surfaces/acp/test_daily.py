"""Modes, models, steering, buffers, and editors that approve by themselves."""

from typing import get_args

import anyio
import pytest
from acp import ReadTextFileResponse
from acp.schema import ClientCapabilities, FileSystemCapabilities

from sayso import events as ev
from sayso.core.consent import egress
from sayso.surfaces.acp.questions import card
from support.editor import Editor
from support.model import Held, call
from support.session import of, stored


@pytest.mark.parametrize(
    ("setting", "policy", "is_sent"),
    [
        ({}, None, False),
        ({"may_approve_egress": True}, None, True),
        ({"may_approve_egress": True}, "", False),
        ({"may_approve_egress": True}, "may_approve_egress = true", True),
        ({}, "may_approve_egress = true", False),
    ],
)
async def test_a_yes_that_is_too_fast_counts_only_where_scripts_are_allowed(
    user, open_editor, configure, cloud, monkeypatch, setting, policy, is_sent
):
    monkeypatch.setattr(egress, "HUMAN_MS", 60_000)
    configure(acp=setting)
    if policy is not None:
        user.bind(policy, monkeypatch)
    async with open_editor(name="acpx") as editor:
        prompt = editor.prompt(await editor.new(), "/escalate a hard one")
        (await editor.question()).answer(True)
        await prompt
    assert (bool(cloud.requests), "without --approve-all" in editor.text) == (is_sent, not is_sent)


@pytest.mark.parametrize(
    ("flags", "setting"), [([], {}), (["--editor"], {"may_approve_egress": True})]
)
async def test_the_command_counts_a_yes_only_at_a_persons_pace(
    user, configure, cloud, flags, setting
):
    configure(acp=setting)
    async with Editor(user, flags=flags) as editor:
        prompt = editor.prompt(await editor.new(), "/escalate a hard one")
        (await editor.question()).answer(True)
        await prompt
    # On a busy machine, even a yes that is given at once can be slow enough.
    if approvals := of(stored(), ev.PermissionApproved):
        assert approvals[0].waited_ms >= egress.HUMAN_MS
    else:
        assert [each.reason for each in of(stored(), ev.AnswerIgnored)] == ["too_fast"]
        assert cloud.requests == []


async def test_an_option_that_was_not_offered_is_no_yes(editor, cloud):
    prompt = editor.prompt(await editor.new(), "/escalate a hard one")
    (await editor.question()).choose("yes")
    assert (await prompt, cloud.requests) == ("end_turn", [])


async def test_a_person_is_heard_and_the_title_says_enough(editor, configure, cloud):
    configure(acp={"may_approve_egress": "person"})
    prompt = editor.prompt(await editor.new(), "/escalate a hard one")
    dialog = await editor.question()
    assert all(
        part in dialog.tool_call.title
        for part in ("127.0.0.1", " kB, 0 files", "until this session ends")
    )
    await anyio.sleep(egress.HUMAN_MS / 1000 + 0.05)
    dialog.choose("allow_once")
    assert (await prompt, len(cloud.posts)) == ("end_turn", 1)


async def test_the_mode_and_the_model_are_options(editor, model, user):
    model.routes["/v1/models"] = {"data": [{"id": "other"}]}
    created = await editor.agent.new_session(cwd=str(user.project))
    session = created.session_id
    assert "other" in [choice.value for choice in created.config_options[2].options]
    await editor.agent.set_session_mode(session_id=session, mode_id="plan")
    chosen = await editor.agent.set_config_option(
        session_id=session, config_id="model", value="other"
    )
    assert [option.current_value for option in chosen.config_options] == ["auto", "plan", "other"]
    model.script = [call("write_file", path="a", content="x")]
    await editor.prompt(session, "go")
    assert (model.chats[0]["model"], user.files()) == ("other", {})
    assert editor.updates("current_mode_update")[0]["currentModeId"] == "plan"


async def test_a_second_prompt_steers_and_both_end_with_the_turn(editor, model):
    model.script = [held := Held(call("read_file", path=".")), "Done."]
    session = await editor.new()
    first = editor.prompt(session, "go")
    await held.arrival()
    second = editor.prompt(session, "use tabs")
    await editor.wait_for("Queued")
    held.release()
    assert (await first, await second, len(of(stored(), ev.Steered))) == ("end_turn", "end_turn", 1)


async def test_a_persons_command_ends_before_its_response(editor):
    await editor.prompt(await editor.new(), "!sleep 0.1; echo $((6 * 7))")
    assert "42" in str(editor.updates("tool_call_update")[-1])


@pytest.fixture
async def buffers(editor, user):
    """The editor's own, which it never saves."""
    held = {}

    async def read_text_file(path, **_):
        return ReadTextFileResponse(content=held[path])

    async def write_text_file(path, content, **_):
        held[path] = content

    editor.read, editor.write = read_text_file, write_text_file
    fs = FileSystemCapabilities(read_text_file=True, write_text_file=True)
    await editor.agent.initialize(protocol_version=1, client_capabilities=ClientCapabilities(fs=fs))
    return held


async def test_an_unsaved_buffer_is_read_and_edited_and_outlasts_an_undo(
    editor, buffers, model, user
):
    (file := user.project / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\n")
    buffers[str(file)] = "one\nunsaved"
    edit = call("edit_file", path="a.txt", old="one", new="two")
    model.script = [call("read_file", path="a.txt"), edit, "Done.", call("read_file", path="a.txt")]
    session = await editor.new()
    await editor.prompt(session, "go")
    assert model.chats[1]["messages"][-1]["content"] == "one\nunsaved\n"
    assert (buffers[str(file)], file.read_bytes()) == (
        "two\nunsaved\n",
        b"\xef\xbb\xbftwo\r\nunsaved\r\n",
    )
    await editor.prompt(session, "/undo")
    await editor.prompt(session, "read it again")
    assert model.chats[-1]["messages"][-1]["content"] == "one\nunsaved\n"


@pytest.mark.parametrize("setting", [True, "person"])
async def test_only_a_yes_that_counts_makes_a_rule_for_the_project(
    user, open_editor, configure, model, monkeypatch, setting
):
    monkeypatch.setattr(egress, "HUMAN_MS", 60_000)
    configure(acp={"may_approve_egress": setting})
    model.script = [call("shell", command="touch a"), "Done."]
    async with open_editor() as editor:
        prompt = editor.prompt(await editor.new(), "go")
        (await editor.question()).choose("project")
        await prompt
    is_saved = "touch" in (user.data / "config.toml").read_text()
    assert is_saved == ("a" in user.files()) == (setting is True)


@pytest.mark.parametrize("kind", get_args(ev.RequestKind))
def test_every_kind_of_question_has_a_card(kind):
    assert card(ev.PermissionRequest(request="r", kind=kind, agent="local")).title
