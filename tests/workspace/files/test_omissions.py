import pytest

from sayso import events as ev
from sayso.workspace.files.operations import drops_most, find_placeholder
from support.model import call
from support.session import live, of, turn

OLD = "first()\nsecond()\nthird()\nfourth()\nfifth()\nlast()\n"


def python(count):
    return "".join(f"def f{n}():\n    return {n}\n\n\n" for n in range(count))


def go(count):
    return "package a\n" + "".join(f"func F{n}() int {{ return {n} }}\n" for n in range(count))


@pytest.mark.parametrize(
    "line",
    [
        "# reszta pliku bez zmian",
        "#reszta bez zmian",
        "#其余代码保持不变",
        "// ... existing code ...",
        "/* le reste ne change pas */",
        "{/* andere Komponenten */}",
        "<!-- resto del documento -->",
        "-- sama kuin ennen",
        ";; omitted for brevity",
        "% resten er uendret",
        "REM no changes below",
        '"""Alles andere bleibt."""',
        "...",
        "[...]",
        "... 57 more",
        "[Rest wie gehabt]",
        "(以下同じ)",
        "pass  # oförändrad",
        "function second() { /* ... */ }",
    ],
)
def test_a_placeholder_is_found_in_any_syntax_and_language(line):
    assert find_placeholder("a", OLD, f"first()\n  {line}\nlast()\n") == line
    assert find_placeholder("a", OLD, f"changed()\n{line}\n") == line
    assert find_placeholder("a", OLD, f"{line}\n\nadded()\n") == line


def test_placeholders_for_one_line_each_add_up():
    stubs = "".join(f"def f{n}():\n    # jak wyżej\n" for n in range(3))
    assert find_placeholder("a.py", python(3), stubs) == "# jak wyżej"


@pytest.mark.parametrize(
    "code",
    [
        'print("Loading...")',
        "...rest,",
        "[...items]",
        "[section]",
        "#include <a.h>",
        "url: https://example.com",
        "x = 1  # unchanged",
        "# One call does it all.\nmiddle()",
        "# second()\n# third()\n# fourth()\n# fifth()",
    ],
)
def test_code_can_be_replaced_or_commented_out(code):
    assert find_placeholder("a", OLD, f"first()\n{code}\nlast()\n") is None


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a", "", "# ... rest of the file unchanged ...\n"),
        ("a", OLD, f"{OLD}class P(Protocol):\n    def f(self):\n        ...\n"),
        ("a", f"# The rest...\n{OLD}", "# The rest...\nlast()\n"),
        ("a.md", OLD, "# A heading\n\nOne line.\n"),
    ],
)
def test_a_remark_that_stands_for_nothing_is_no_placeholder(name, old, new):
    assert find_placeholder(name, old, new) is None


@pytest.mark.parametrize(
    ("name", "old", "new", "drops"),
    [
        ("a.py", python(60), python(1), True),
        ("a.py", python(60), "", True),
        ("a.go", go(8), go(1), True),
        ("a.unknown", python(60), python(25), True),
        ("a.json", str(list(range(500))), "[1]", True),
        ("a.py", python(60), python(40), False),
        ("a.py", python(60), python(60).replace(" f", " g"), False),
        ("a.py", python(4), python(1), False),
        ("a.txt", OLD, "", False),
    ],
    ids=lambda value: str(value)[:9],
)
def test_most_of_a_file_is_dropped_only_if_it_is_not_small(name, old, new, drops):
    assert drops_most(name, old, new) == drops


@pytest.fixture
def change(user, model):
    """The file and the last tool result, once a model has read 60 functions and replied so."""

    async def change(*replies):
        (file := user.project / "a.py").write_text(python(60))
        user.configure(agents={"local": model.agent()})
        model.script += ['read_file("a.py")', *replies]
        async with live(user) as session:
            results = of((await turn(session)).events, ev.ToolFinished)
        return file.read_text(), results[-1].output

    return change


@pytest.mark.parametrize("comment", ["# reszta pliku bez zmian\n", ""])
@pytest.mark.parametrize("tool", ["write_file", "edit_file"])
async def test_one_function_of_sixty_is_saved_only_on_purpose(change, tool, comment):
    short = f"def f0():\n    return -1\n{comment}"
    given = {"content": short} if tool == "write_file" else {"old": python(60), "new": short}
    text, told = await change(*[call(tool, path="a.py", **given)] * 2)
    assert text == python(60)
    assert '"shorten": true' in told
    assert await change(call(tool, path="a.py", shorten=True, **given)) == (short, "Saved a.py.")


async def test_an_empty_new_removes_any_amount(change):
    rest = python(60).removeprefix(python(1))
    assert await change(call("edit_file", path="a.py", old=rest, new="")) == (
        python(1),
        "Saved a.py.",
    )


async def test_a_block_with_one_function_keeps_the_others(change):
    block = "a.py\n```python\ndef f0():\n    return -1\n\n# reszta pliku bez zmian\n```"
    text, _ = await change(block, "APPLY")
    assert text == python(60).replace("return 0", "return -1")


async def test_a_block_cannot_swap_most_of_a_file_for_a_comment(change):
    pair = f"<<<<<<< SEARCH\n{python(59).rstrip()}\n=======\n# bez zmian\n>>>>>>> REPLACE"
    text, told = await change(f"a.py\n```\n{pair}\n```", "APPLY")
    assert text == python(60)
    assert told.startswith("Error: Nothing was saved")
