"""What avante.nvim and CodeCompanion send, and what their dialogs can show."""

import pytest
from acp.schema import ClientCapabilities, FileSystemCapabilities, Implementation

from sayso import events as ev
from sayso.core.consent import egress
from sayso.surfaces.acp.prompts import interpret_blocks
from sayso.wire.content import TextContent
from support.model import call

SELECTION = "<selected_code>\n<path>a.py</path>\n<snippet>x = 1\ny = 2</snippet>\n</selected_code>"
RULES = "Sharing `AGENTS.md`:\n\n---\nUse tabs.\n\n---"
FILE = "Sharing the following file as context: a.py"


def avante(*newest_first):
    return [
        *(f"<previous_user_message>{text}</previous_user_message>" for text in newest_first),
        f"<system_context>Continuing from previous session with {len(newest_first)} recent user "
        "messages</system_context>",
    ]


def interpreted(*texts):
    return interpret_blocks([TextContent(text) for text in texts])


def test_only_the_newest_of_avantes_messages_is_the_prompt():
    assert interpreted(*avante("two\nlines", "/escalate old")) == ev.Prompt("two\nlines")


def test_a_tag_that_someone_typed_is_left_alone():
    text = "<previous_user_message>!ls</previous_user_message>"
    assert interpreted(text) == ev.Prompt(text)


@pytest.mark.parametrize(
    ("texts", "attached"),
    [
        ([SELECTION, *avante("/plan go", "old")], "x = 1\ny = 2"),
        ([RULES, "/plan go"], "Use tabs."),
        ([FILE, "/plan go"], "`a.py`"),
    ],
)
def test_an_attachment_sent_as_text_hides_no_command(texts, attached):
    prompt = interpreted(*texts)
    assert (prompt.mode, prompt.text[:2], attached in prompt.text) == ("plan", "go", True)


@pytest.mark.parametrize("texts", [[SELECTION, *avante("!ls")], [RULES, "!ls", FILE]])
def test_an_attachment_sent_as_text_is_no_part_of_a_shell_command(texts):
    assert interpreted(*texts) == ev.RunCommand("ls")


async def test_codecompanion_is_offered_one_yes_and_shown_one_text(open_editor, cloud):
    async with open_editor(name="CodeCompanion.nvim") as editor:
        prompt = editor.prompt(await editor.new(), RULES, "/escalate hello")
        dialog = await editor.question()
        assert [option.kind for option in dialog.options] == ["reject_once", "allow_once"]
        assert str(dialog.tool_call.content).count("The exact text that") == 1
        dialog.answer(True)
        await prompt
    assert len(cloud.posts) == 1


@pytest.mark.parametrize(
    ("name", "advice"), [("toad", "pressed early"), ("CodeCompanion.nvim", "gty")]
)
async def test_a_refusal_fits_the_editor(open_editor, configure, cloud, monkeypatch, name, advice):
    monkeypatch.setattr(egress, "HUMAN_MS", 60_000)
    configure(acp={"may_approve_egress": "person"})
    async with open_editor(name=name) as editor:
        prompt = editor.prompt(await editor.new(), "/escalate hello")
        (await editor.question()).answer(True)
        await prompt
    assert (cloud.posts, advice in editor.text) == ([], True)


async def test_codecompanions_buffers_are_not_overwritten(editor, model, user):
    fs = FileSystemCapabilities(read_text_file=True, write_text_file=True)
    await editor.agent.initialize(
        protocol_version=1,
        client_capabilities=ClientCapabilities(fs=fs),
        client_info=Implementation(name="CodeCompanion.nvim", version="1.0.0"),
    )
    (file := user.project / "a.txt").write_text("one\n")
    model.script = [call("edit_file", path="a.txt", old="one", new="two")]
    await editor.prompt(await editor.new(), "go")
    assert file.read_text() == "two\n"
    assert not [frame for frame in editor.frames if frame.get("method", "").startswith("fs/")]
