import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sayso.surfaces.acp.markdown import Defuser

PIECES = [
    "![a](http://x/)",
    "<img src=x>",
    "```\n",
    "```",
    "~~~\n",
    "\n",
    "\\",
    "<div>",
    "`",
    "- ",
    "!",
    "  ",
]


def defused(text, size):
    defuser = Defuser()
    pieces = (text[start : start + size] for start in range(0, len(text), size))
    return "".join(map(defuser.feed, pieces)) + defuser.finish()


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.integers(1, 9))
def test_no_reply_renders_an_image_however_it_is_split(pieces, size):
    assert "<img" not in MarkdownIt().render(defused("".join(pieces), size))


@pytest.mark.parametrize("size", [1, 100])
def test_code_and_ordinary_markdown_are_untouched(size):
    text = "Use `Vec<T>`, **not** a < b!\n```rust\nvec![1]; // <img src=x>\n```\nDone!"
    assert defused(text, size) == text
