from support.model import call


async def test_an_editor_can_rewind_and_is_told_what_was_undone(editor, model, user):
    model.script += [call("write_file", path="made.txt", content="x"), "written"]
    session = await editor.new()
    for typed in ("write it", "/rewind"):
        assert await editor.prompt(session, typed) == "end_turn"
    assert ("stays sent" in editor.text, "Undid" in editor.text, user.files()) == (True, True, {})
