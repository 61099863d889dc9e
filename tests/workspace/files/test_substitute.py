import pytest

from sayso.events import SaysoError
from sayso.workspace.files.substitute import substitute

CODE = "class A:\n    def f(self):\n        return 1  \n\n    x = 2\n"


@pytest.mark.parametrize(
    ("data", "old", "new", "result"),
    [
        (
            CODE,
            "def f(self):\n    return 1\n",
            "def f(self):\n    if y:\n        return 3\n",
            "class A:\n    def f(self):\n        if y:\n            return 3\n\n    x = 2\n",
        ),
        (CODE, "x  =  2", "x = 3", CODE.replace("2", "3")),
        (CODE, "\tx = 2\n", "", CODE.replace("    x = 2\n", "")),
        ("if a:\n\tb()\n", "if a:\n    b()", "if a:\n    c()", "if a:\n\tc()\n"),
        ("a  b\r\nc\r\n", "a b\nc", "a\nd", "a\r\nd\r\n"),
    ],
)
def test_wrong_spacing_is_forgiven_and_the_files_own_is_kept(data, old, new, result):
    assert substitute(data, old, new) == result


def test_an_exact_match_wins_over_a_loose_one():
    assert substitute("a  b\na b\n", "a b", "c") == "a  b\nc\n"


def test_two_loose_matches_are_not_chosen_between():
    with pytest.raises(SaysoError, match="more than once"):
        substitute("a  b\na   b\n", "a b", "c")


def test_an_indent_that_cannot_be_worked_out_is_refused_with_the_real_lines():
    with pytest.raises(SaysoError, match="indented unlike the file, which has:\nif a:\n\tb"):
        substitute("if a:\n\tb()\n", "if a:\n  b()", "if a:\n  if c:\n    b()")


def test_a_miss_shows_the_nearest_lines():
    with pytest.raises(SaysoError) as miss:
        substitute(CODE, "def f(this):\n  return 2", "")
    assert str(miss.value).endswith("at line 2:\n    def f(self):\n        return 1  ")


def test_a_miss_with_nothing_near_says_to_read_the_file():
    with pytest.raises(SaysoError, match="Read the file"):
        substitute(CODE, "entirely different", "")


@pytest.mark.parametrize(
    ("text", "old", "new", "result"),
    [
        (
            "say \u201cit\u2019s ok\u201d",
            '"it\'s ok"',
            '"it\'s fine"',
            "say \u201cit\u2019s fine\u201d",
        ),
        ("1\u20132\xa0kg\u2026", "1-2 kg...", "1-3 kg...", "1\u20133\xa0kg\u2026"),
        ("cafe\u0301 = 1", "caf\xe9 = 1", "caf\xe9 = 2", "cafe\u0301 = 2"),
        ("caf\xe9 = 1", "cafe\u0301 = 1", "cafe\u0301 = 2", "caf\xe9 = 2"),
        ("x = 'a'", "\u2018a\u2019", "\u2018b\u2019", "x = 'b'"),
        ("\ta  \u2014 b\r\n", "a - b", "a - c\nd", "\ta \u2014 c\r\n\td\r\n"),
        ("it\u2019s", "it\u2019s", "it's", "it's"),
        ("it\u2019s it's", "it's", "its", "it\u2019s its"),
    ],
)
def test_look_alikes_match_and_stay_as_the_file_has_them(text, old, new, result):
    assert substitute(text, old, new) == result
