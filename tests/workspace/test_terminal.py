import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.core.text import MAX_OUTPUT_BYTES
from sayso.workspace.process import Output
from sayso.workspace.terminal import last_state

PIECES = ["ab", "c", "\n", "\r", "\b", "\a", "\x1b[1;31m", "\x1b[?25l", "\x1b]0;title\a"]
PIECES += [f"\x1b[{command}" for command in ("A", "2A", "F", "2C", "D", "3G", "K", "1K", "2K", "J")]


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_it_shows_what_a_terminal_emulator_shows(output):
    screen = pyte.Screen(80, 24)
    pyte.Stream(screen).feed(output.replace("\n", "\r\n"))

    def trimmed(lines):
        return "\n".join(map(str.rstrip, lines)).rstrip()

    assert trimmed(last_state(output).split("\n")) == trimmed(screen.display)


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("".join(f"a {n}\nb {n}\n\x1b[2A" for n in range(300)) + "\x1b[2Bok", "a 299\nb 299\nok"),
        ("x \x1b7one\x1b8two", "x two"),
        ("old\n\x1b[H\x1b[2Jnew", "new"),
        ("\x1b]8;;http://a.example\x1b\\link\x1b]8;;\x1b\\\x1b(B", "link"),
        ("a\tb  \r\n\r\n", "a\tb  \n\n"),
        ("\x1b[999999999B\x1b[999999999Cx", " " * 200 + "x"),
    ],
)
def test_only_the_last_state_is_left(output, shown):
    assert last_state(output) == shown


def test_the_mark_of_a_cut_is_not_drawn_over():
    output = Output()
    output.add(b"x" * 2 * MAX_OUTPUT_BYTES + b"\x1b[9A\r\x1b[Jend")
    assert output.on_screen.endswith("bytes cut ...]\nend")
