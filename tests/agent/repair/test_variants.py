import pytest

from sayso.agent.repair.tries import variants


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("first = items[1]", ["first = items[0]", "first = items[2]"]),
        ("if a is not None:", ["if a is None:"]),
        ("if ready:", ["if not ready:"]),
        ("if (!done && ok) {", ["if (!done || ok) {", "if (done && ok) {"]),
        ("for x in items:", []),
        ("find(mid, name)", ["find(mid + 1, name)", "find(mid - 1, name)"]),
        ("say('1 or 2', 0.5)  # a < b", []),
    ],
)
def test_a_variant_is_one_slip_away(line, expected):
    assert variants(line, "if mid < end:") == expected
