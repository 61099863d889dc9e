import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from textual import events

from sayso.surfaces.tui.driver import Keyboard
from support.model import Held, call
from support.tui import Tui

pytestmark = pytest.mark.real

PIECES = ["\x1b[200~", "\x1b[201~", "\x1b[31m", "\x1b", "\r", "\n", "\x19", "\x1b[13u", "a", "é"]


def read(*chunks):
    keyboard = Keyboard()
    return [*(m for chunk in chunks for m in keyboard.feed(chunk)), *keyboard.settle()]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.integers(1, 9))
def test_no_paste_becomes_a_key(text, size):
    data = f"\x1b[200~{text}\x1b[201~"
    messages = read(*(data[at : at + size] for at in range(0, len(data), size)))
    assert [type(message) for message in messages] == [events.Paste]


def test_lines_that_come_at_once_are_a_paste_and_a_typed_line_is_not():
    assert [message.text for message in read("one\rtwo\r")] == ["one\rtwo\r"]
    assert [message.key for message in read("hi\r")] == ["h", "i", "enter"]


def test_an_input_method_commits_any_number_of_characters():
    text = "请修复这个错误好吗"
    codes = ":".join(str(ord(character)) for character in text)
    assert "".join(key.character for key in read(f"\x1b[0;;{codes}u")) == text


def test_thousands_of_coloured_lines_are_one_draft(user, model):
    user.configure(agents={"local": model.agent()})
    with Tui(user) as tui:
        tui.paste("one\r\x1b[31mred\x1b[0m\x1b[201~\rthree\r" * 1000 + "the end")
        tui.wait_for("the end")
        assert model.chats == []
        tui.type("\r")
        tui.wait_for("ok")
    assert [chat["messages"][-1]["content"].count("three") for chat in model.chats] == [1000]


def test_a_first_prompt_is_steered_and_a_queued_message_comes_back(user, model):
    user.configure(agents={"local": model.agent()})
    (user.project / "notes.txt").touch()
    model.script = [held := Held(call("read_file", path=".")), "All done."]
    with Tui(user, "look around") as tui:
        asyncio.run(held.arrival())
        tui.type("use spaces\r")
        tui.wait_for("Queued: use spaces")
        tui.type("\x1b[A")
        tui.wait_until_gone("Queued:")
        tui.wait_for("use spaces")
        tui.type(" or tabs\r")
        tui.wait_for("Queued: use spaces or tabs")
        held.release()
        tui.wait_for("All done.")
        tui.type("@no")
        tui.wait_for("notes.txt")
        tui.type("\t")
        tui.wait_for("@notes.txt")
    assert model.chats[-1]["messages"][-1]["content"] == "use spaces or tabs"
