from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sayso import events as ev
from sayso.core.text import clip
from sayso.surfaces.acp.markdown import notice, output
from sayso.surfaces.acp.prompts import interpret_blocks
from sayso.surfaces.acp.transcript import diff_content
from sayso.wire.content import DiffContent, Resource, ResourceContents, ResourceLink, TextContent
from sayso.wire.framing import RpcError
from sayso.workspace.diff import hunks

ROOT = Path("/project")
LINK = ResourceLink("file:///project/a%20b.py", "a b.py")
FILE = Resource(ResourceContents("file:///project/c.py", "rm -rf x\n"))
MARKUP = ["`", "```", "~~~", "\n", "\r", " ", "![a](b)", "<b>", "# ", "\\", "\x1b", "*x*"]
markup = st.lists(st.sampled_from(MARKUP)).map("".join)
files = st.lists(st.sampled_from(["-- a\n", "++ b\n", "@@ -1 +1 @@\n", "\\ x\n", "\n"]), max_size=3)


@given(markup)
def test_a_notice_renders_as_nothing_but_code(text):
    sent = notice(f"x{text}").content.text
    inline = [child for token in MarkdownIt().parse(sent) for child in token.children or ()]
    assert {child.type for child in inline} <= {"code_inline", "hardbreak"}
    assert not {"\x1b", "\r"} & set(sent)
    assert [token.type for token in MarkdownIt().parse(f"```\nleft open{sent}")] == ["fence"]


@given(markup)
def test_no_text_can_close_its_fence(text):
    [token] = MarkdownIt().parse(output(f"{text}end").content.text)
    assert (token.type, token.content[-4:]) == ("fence", "end\n")


@given(files, files, st.sampled_from(["", "no newline"]))
def test_a_diff_gives_back_both_texts(old, new, tail):
    old, new = "".join(old) + tail, "".join(new) + "last"
    body = b"".join(hunks(old.encode(), new.encode())).decode()
    diff = "".join(f"--- a/{name}\n+++ b/{name}\n{body}" for name in ("a", "b/c d"))
    assert diff_content(diff, ROOT) == (
        DiffContent("/project/a", new, old),
        DiffContent("/project/b/c d", new, old),
    )


def test_what_has_no_two_sides_is_shown_as_text():
    remark, deleted = diff_content(
        "Binary files a/x and b/x differ\n--- a/y\n+++ /dev/null\n@@ -1 +0,0 @@\n-gone\n", ROOT
    )
    assert "Binary files" in remark.content.text
    assert deleted == DiffContent("/project/y", "", "gone\n")
    [cut] = diff_content(clip("--- /dev/null\n+++ b/y\n@@ -0,0 +1,99 @@\n" + "+x\n" * 99, 99), ROOT)
    assert "bytes cut" in cut.content.text


def test_links_are_named_in_place_and_resources_follow_the_prompt():
    prompt = interpret_blocks([TextContent("compare "), LINK, TextContent(" with"), FILE])
    assert prompt.text == (
        "compare `/project/a b.py` with `/project/c.py`\n\n`/project/c.py`:\n```\nrm -rf x\n```"
    )


@pytest.mark.parametrize(
    "blocks", [[TextContent("/primary fix"), LINK], [LINK, TextContent("/primary fix")]]
)
def test_a_command_keeps_its_attachments(blocks):
    assert interpret_blocks(blocks) == ev.Prompt("fix `/project/a b.py`", order="primary")


def test_an_attachment_never_becomes_part_of_a_check():
    assert interpret_blocks([TextContent("/check make"), LINK, FILE]) == ev.SetCheck("make")


def test_half_a_character_does_not_reach_the_log():
    with pytest.raises(RpcError, match="half of a Unicode character"):
        interpret_blocks([TextContent("/check echo \ud83d")])


def test_a_binary_resource_is_refused():
    with pytest.raises(RpcError, match=r"Remove file:///a\.png"):
        interpret_blocks([Resource(ResourceContents("file:///a.png"))])
