import threading

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sayso.surfaces.acp.markdown import Defuser, notice
from support.model import DONE, chunks, delta

IMAGE = "![a](http://x/)"
FENCES = ["```\n", "```", "~~~\n", "  ```\n", "    ```\n", "```x\n"]
PIECES = [IMAGE, "<img src=x>", *FENCES, "\n", "\\", "<div>", "`", "- ", "> ", "!", "  "]
replies = st.lists(st.sampled_from(PIECES), max_size=12)


def has_image(text):
    return "<img" in MarkdownIt().render(text)


def defused(text, size):
    defuser = Defuser()
    pieces = (text[start : start + size] for start in range(0, len(text), size))
    return "".join(map(defuser.feed, pieces)) + defuser.finish()


@given(replies, st.integers(1, 9))
@example(["```\n", "```x\n", "```\n", IMAGE], 9)
@example(["```\n", "    ```\n", "```\n", IMAGE], 9)
@example(["  ```\n", "```\n", IMAGE], 9)
@example(["- ", "\n", "  ```\n", "!", "\n", "  ```\n", "```\n", IMAGE], 9)
def test_no_reply_renders_an_image_however_it_is_split(pieces, size):
    assert not has_image(defused("".join(pieces), size))


@given(replies, replies, st.sampled_from([Defuser.pause, Defuser.finish]))
@example(["```"], ["```\n", IMAGE], Defuser.finish)
@example(["```\n"], [IMAGE], Defuser.pause)
def test_no_image_follows_a_break_whether_or_not_the_client_starts_afresh(before, after, stop):
    defuser = Defuser()
    first = defuser.feed("".join(before)) + stop(defuser)
    second = defuser.feed("".join(after)) + defuser.finish()
    for text in (second, first + second, first + notice("news").content.text + second):
        assert not has_image(text)


@pytest.mark.parametrize("size", [1, 100])
def test_code_and_ordinary_markdown_are_untouched(size):
    text = "- Use `Vec<T>`, **not** a < b!\n  ```sh\n  ls\n  ```\n"
    text += "```rust\nvec![1]; // <img src=x>\n```\nDone!"
    assert defused(text, size) == text


async def test_a_fence_that_a_cancel_left_open_does_not_cover_the_next_reply(editor, model):
    cancelled = threading.Event()
    cut_short = chunks(delta(content="```\nzebra\n"), lambda: cancelled.wait(30), DONE)
    model.script = [cut_short, f"See {IMAGE}"]
    session = await editor.new()
    prompt = editor.prompt(session, "go")
    await editor.wait_for("zebra")
    await editor.cancel(session)
    await prompt
    cancelled.set()
    before = editor.text
    await editor.prompt(session, "again")
    reply = editor.text.removeprefix(before)
    assert ("See" in reply, has_image(reply)) == (True, False)


async def test_a_prompt_that_is_replayed_loads_nothing(editor):
    session = await editor.new()
    await editor.prompt(session, f"What is {IMAGE}?")
    await editor.load(session)
    prompt = editor.chunks("user_message")
    assert ("What is" in prompt, has_image(prompt)) == (True, False)
