import pytest

from sayso.workspace.placeholders import find_placeholder

OLD = "first()\nsecond()\nthird()\nfourth()\nlast()\n"


@pytest.mark.parametrize(
    "line",
    [
        "# ... rest of the file unchanged ...",
        "// ... existing code ...",
        "/* the remaining functions stay the same */",
        "{/* other components */}",
        "<!-- Rest of the document -->",
        "-- same as before",
        ";; omitted for brevity",
        "% previous content goes here",
        "# (functions 2 to 59 as above)",
        "REM no changes below",
        '"""Everything else is as it was."""',
        "# … le reste",
        "// 其余代码保持不变",
        "...",
        "[...]",
        "... 57 more",
        "[rest of file unchanged]",
        "The rest of the text is unchanged.",
        "pass  # unchanged",
        "function second() { /* ... */ }",
    ],
)
def test_a_placeholder_is_found_in_any_syntax(line):
    assert find_placeholder(OLD, f"first()\n  {line}\nlast()\n") == line
    assert find_placeholder(OLD, f"changed()\n{line}\n") == line


@pytest.mark.parametrize(
    "line",
    ["# Moved to b.py.", 'print("Loading...")', "...rest,", "[...items]", "x = 1  # unchanged"],
)
def test_code_can_be_deleted_or_replaced(line):
    assert find_placeholder(OLD, f"first()\n{line}\nlast()\n") is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", "# ... rest of the file unchanged ...\n"),
        (OLD, f"{OLD}class P(Protocol):\n    def f(self):\n        ...\n"),
        (OLD, OLD.replace("third()", "# Leave the input unchanged.\nthird(copy)")),
        (f"# The rest...\n{OLD}", "# The rest...\nlast()\n"),
    ],
)
def test_a_remark_that_stands_for_nothing_is_no_placeholder(old, new):
    assert find_placeholder(old, new) is None
