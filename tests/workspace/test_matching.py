import pytest

from sayso.events import SaysoError
from sayso.workspace.matching import replace_once

CODE = b"class A:\n    def f(self):\n        return 1  \n\n    x = 2\n"


@pytest.mark.parametrize(
    ("data", "old", "new", "result"),
    [
        (
            CODE,
            b"def f(self):\n    return 1\n",
            b"def f(self):\n    if y:\n        return 3\n",
            b"class A:\n    def f(self):\n        if y:\n            return 3\n\n    x = 2\n",
        ),
        (CODE, b"x  =  2", b"x = 3", CODE.replace(b"2", b"3")),
        (CODE, b"\tx = 2\n", b"", CODE.replace(b"    x = 2\n", b"")),
        (b"if a:\n\tb()\n", b"if a:\n    b()", b"if a:\n    c()", b"if a:\n\tc()\n"),
        (b"\xef\xbb\xbfa  b\r\nc\r\n", b"a b\nc", b"a\nd", b"\xef\xbb\xbfa\r\nd\r\n"),
    ],
)
def test_wrong_spacing_is_forgiven_and_the_files_own_is_kept(data, old, new, result):
    assert replace_once(data, old, new) == result


def test_an_exact_match_wins_over_a_loose_one():
    assert replace_once(b"a  b\na b\n", b"a b", b"c") == b"a  b\nc\n"


def test_two_loose_matches_are_not_chosen_between():
    with pytest.raises(SaysoError, match="more than once"):
        replace_once(b"a  b\na   b\n", b"a b", b"c")


def test_an_indent_that_cannot_be_worked_out_is_refused_with_the_real_lines():
    with pytest.raises(SaysoError, match="indented unlike the file, which has:\nif a:\n\tb"):
        replace_once(b"if a:\n\tb()\n", b"if a:\n  b()", b"if a:\n  if c:\n    b()")


def test_a_miss_shows_the_nearest_lines():
    with pytest.raises(SaysoError) as miss:
        replace_once(CODE, b"def f(this):\n  return 2", b"")
    assert str(miss.value).endswith("at line 2:\n    def f(self):\n        return 1  ")


def test_a_miss_with_nothing_near_says_to_read_the_file():
    with pytest.raises(SaysoError, match="Read the file"):
        replace_once(CODE, b"entirely different", b"")
