from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from sayso.core.text import printable
from sayso.surfaces.tui.draw import diff, markdown, rows


def test_markdown_holds_no_link_markup_or_control_character():
    source = "[a](http://x.test) <http://y.test> List<int> [/b] [@click=app.quit]b \x1b[2J &#x202e;"
    drawn = markdown(source, 200)
    assert drawn.plain == (
        "a (http://x.test) http://y.test (http://y.test) List<int> [/b] [@click=app.quit]b "
        "\\x1b[2J \\u202e"
    )
    assert drawn.spans
    assert not any(span.style.link or span.style.meta for span in drawn.spans)


def test_a_diff_is_coloured_by_line():
    drawn = diff("--- a\n+++ b\n-old\r\n+new\r\n")
    styles = {drawn.plain[span.start : span.end]: span.style for span in drawn.spans}
    assert (styles["-old"], styles["+new"]) == ("$text-error", "$text-success")
    assert styles["--- a"] == styles["+++ b"] == "$text-muted"


@given(st.text("ab \n\r\x1b漢"), st.integers(2, 90), st.sampled_from([0, 4095, 4096]))
def test_rows_fit_and_lose_nothing(tail, width, lead):
    text = "x" * lead + tail
    broken = list(rows(text, width))
    assert "".join(broken) == printable(text).replace("\n", "")
    assert max(map(cell_len, broken)) <= width
