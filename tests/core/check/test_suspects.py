import pytest

from sayso.core.check.suspects import TracedTest, rank


def traced(name, *lines, earlier=()):
    return TracedTest(name, name.startswith("bad"), {"a.py": [*lines]}, {"a.py": [*earlier]})


@pytest.mark.parametrize(
    ("tests", "likeliest"),
    [
        pytest.param(
            [traced("bad", 1, 2), traced("good", 1, 3)], [2, 1], id="only failures run it"
        ),
        pytest.param([traced("bad", 1, 2), traced("bad2", 2)], [2, 1], id="all failures run it"),
        pytest.param([traced("bad", 2, earlier=[1])], [2, 1], id="an assertion held after it"),
        pytest.param([traced("bad", 1), traced("bad_if_traced", 2)], [1], id="not in the output"),
        pytest.param([traced("good", 1)], [], id="nothing fails"),
    ],
)
def test_the_order_of_suspects(tests, likeliest):
    assert [each.line + 1 for each in rank(tests, "FAILED bad bad2").lines] == likeliest


def test_a_test_s_own_lines_are_no_suspects():
    assert not rank([TracedTest("bad", True, {"tests/test_a.py": [1]})], "bad").lines
