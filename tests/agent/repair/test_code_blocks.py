import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.agent.repair.code_blocks import BlockEdits
from sayso.agent.repair.project import Project
from sayso.privacy import Privacy

SOURCE = '''\
"""Shapes."""

import math

LIMIT = 24


def area(r):
    """Of a circle."""
    return math.pi * r


class Box:
    @property
    def size(self):
        width = self.right - self.left
        return width + 1

    def grow(self):
        self.right += 1
'''


def fenced(code, language="python"):
    return f"```{language}\n{code}\n```\n"


@pytest.fixture
def after(user):
    """The files after a reply's edits. They are only worked out, and not made."""

    def after(reply, files=None, prompt="Fix it.", shown=None, renaming=False):
        files = dict(files or {"a.py": SOURCE})
        blocks = BlockEdits(prompt)
        for name, text in files.items():
            (user.project / name).write_text(text)
        for name, text in (shown or files).items():
            blocks.saw(name, text)
        root = user.project.resolve()
        for call in blocks.edits(reply, Project(root, Privacy(str(root))), renaming=renaming).calls:
            given = json.loads(call.arguments)
            if call.name == "write_file":
                files[given["path"]] = given["content"]
            else:
                assert files[given["path"]].count(given["old"]) == 1
                files[given["path"]] = files[given["path"]].replace(given["old"], given["new"])
        return files

    return after


SQUARED = fenced("def area(r):\n    return math.pi * r * r")


@pytest.mark.parametrize(
    ("reply", "old", "new"),
    [
        (SQUARED, "pi * r", "pi * r * r"),
        (fenced("def area(r):\n    return math.pi * r") + SQUARED, "pi * r", "pi * r * r"),
        (SQUARED + fenced("def area(r):\n    return math.pi * r"), "pi * r", "pi * r * r"),
        (SQUARED + fenced("python a.py", "bash"), "pi * r", "pi * r * r"),
        (
            fenced(
                "from a import area\n\ndef area(r):\n    return math.pi * r * r\n\nprint(area(2))"
            ),
            "pi * r",
            "pi * r * r",
        ),
        (
            fenced("def size(self):\n    width = self.right - self.left\n    return width"),
            "width + 1",
            "width",
        ),
        (
            fenced("class Box:\n    # ...\n    def grow(self):\n        self.right += 2"),
            "+= 1",
            "+= 2",
        ),
        (fenced("LIMIT = 40"), "24", "40"),
        (fenced("return width - 1"), "width + 1", "width - 1"),
        (fenced("@@ -5 +5 @@\n-LIMIT = 24\n+TOP = 1", "diff"), "LIMIT = 24", "TOP = 1"),
        (
            fenced("<<<<<<< SEARCH\nLIMIT = 24\n=======\nTOP = 1\n>>>>>>> REPLACE"),
            "LIMIT = 24",
            "TOP = 1",
        ),
        (
            "a.py\n" + fenced("def half(r):\n    return r / 2"),
            "pi * r\n",
            "pi * r\n\n\ndef half(r):\n    return r / 2\n",
        ),
        (fenced(SOURCE.replace("24", "40")), "24", "40"),
    ],
)
def test_a_block_changes_what_it_redefines_and_nothing_else(after, reply, old, new):
    assert after(reply) == {"a.py": SOURCE.replace(old, new)}


def test_an_import_that_the_fix_needs_is_added(after):
    made = after(fenced("import os\nimport cmath\n\ndef area(r):\n    return cmath.pi * r"))["a.py"]
    assert made == SOURCE.replace("math.pi", "cmath.pi").replace("math\n", "math\nimport cmath\n")


def test_a_function_that_the_prompt_names_can_be_renamed_with_its_callers(after):
    files = {"a.py": SOURCE, "b.py": "from a import area\n\nareas = area(1)\n"}
    reply = fenced("def disc(r):\n    return math.pi * r")
    assert after(reply, files, "Nenne area in disc um", renaming=True) == {
        "a.py": SOURCE.replace("area", "disc"),
        "b.py": "from a import disc\n\nareas = disc(1)\n",
    }


@pytest.mark.parametrize(
    ("name", "source", "code"),
    [
        ("a.js", "class A {\n  f(x) {\n    return 1;\n  }\n}\n", "f(x) {\n  return 2;\n}"),
        ("a.go", "package a\n\nfunc F() int {\n\treturn 1\n}\n", "func F() int {\n\treturn 2\n}"),
        ("a.ex", "def f(x) do\n  x + 1\nend\n", "def f(x) do\n  x + 2\nend"),
    ],
)
def test_other_languages(after, name, source, code):
    assert after(fenced(code, ""), {name: source}) == {name: source.replace("1", "2")}


@pytest.mark.parametrize(
    "reply",
    [
        fenced("print(area(2))"),
        fenced("def test_area():\n    assert area(1)"),
        fenced("def area(r):\n    return (math.pi *"),
        "```python\ndef area(r):\n    return 0\n",
        "b.py\n" + SQUARED,
        "It could go in os.path like this:\n" + fenced("x = 1"),
        "../out.py\n" + fenced("x = 1"),
    ],
)
def test_these_are_no_edits(after, reply):
    files = {"a.py": SOURCE, "b.py": "unseen = 1\n"}
    assert after(reply, files, shown={"a.py": SOURCE}) == files


def test_what_was_not_shown_or_has_changed_since_is_not_replaced(after):
    assert after(SQUARED, shown={"a.py": "LIMIT = 24"}) == {"a.py": SOURCE}
    saved = SOURCE.replace("    return math", "    r = abs(r)\n    return math")
    assert "r = abs(r)" in after(SQUARED, {"a.py": saved}, shown={"a.py": SOURCE})["a.py"]


@pytest.mark.parametrize(
    "head", ["**pkg/new.py**\n```python\n", "```python\n# new/new.py\n", "```\n"]
)
def test_a_new_file(after, head):
    files = after(f"{head}x = 1\n```", prompt="Create pkg/new.py")
    assert files == {"a.py": SOURCE, "pkg/new.py": "x = 1\n"}


@given(st.lists(st.sampled_from([*SOURCE.split("\n"), "```", "...", "x = 1", "def n(self):"])))
def test_no_block_removes_a_function(tmp_path_factory, lines):
    root = tmp_path_factory.mktemp("project").resolve()
    (root / "a.py").write_text(SOURCE)
    blocks = BlockEdits("Fix a.py")
    blocks.saw("a.py", SOURCE)
    for call in blocks.edits(fenced("\n".join(lines)), Project(root, Privacy(str(root)))).calls:
        given = json.loads(call.arguments)
        made = SOURCE.replace(given["old"], given["new"])
        assert all(f"def {name}(" in made for name in ("area", "size", "grow"))


@pytest.mark.parametrize("prompt", ["Utwórz pkg/new.py", "请创建 pkg/new.py"])
def test_a_new_file_is_asked_for_in_any_language(after, prompt):
    assert after(fenced("x = 1"), prompt=prompt) == {"a.py": SOURCE, "pkg/new.py": "x = 1\n"}


@pytest.mark.parametrize("prompt", ["area misuses math.pi", "area is wrong, says gone.py"])
def test_a_fix_is_no_new_file_for_a_name_in_the_prompt(after, prompt):
    assert after(SQUARED, prompt=prompt) == {"a.py": SOURCE.replace("pi * r", "pi * r * r")}


def test_a_function_like_another_is_added_and_no_rename(after):
    made = after(
        fenced("def disc(r):\n    return math.pi * r"), prompt="Add `disc` like `area` to a.py"
    )
    assert ("def area" in made["a.py"], "def disc" in made["a.py"]) == (True, True)


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("a.py", "MAX_RETRIES = 3\n", "MIN_RETRIES = 3"),
        ("a.py", 'parser.add_argument("--all")\n', 'parser.add_argument("--add")'),
        ("c.json", '{"name": 1}\n', '{"debug": true}'),
    ],
)
def test_a_new_line_never_replaces_one_that_only_resembles_it(after, name, text, code):
    assert after(f"{name}\n{fenced(code, '')}", {name: text}) == {name: text}


def test_a_list_gets_a_new_line_at_its_end_but_no_command(after):
    files = {"r.txt": "pytest-cov\n"}
    reply = f"r.txt\n{fenced('pytest.mock', '')}Then commit r.txt:\n{fenced('git add -A', 'bash')}"
    assert after(reply, files) == {"r.txt": "pytest-cov\npytest.mock\n"}


@pytest.mark.parametrize(
    ("name", "text", "code"),
    [
        ("a.py", "@route\n@login\ndef f():\n    return 1\n", "@route\ndef f():\n    return 2"),
        ("a.js", "export function f() {\n  return 1\n}\n", "function f() {\n  return 2\n}"),
        ("a.js", "let é; function f() { return 1 } function g() {}\n", "function f() { return 2 }"),
    ],
)
def test_what_stands_around_a_function_stays(after, name, text, code):
    assert after(fenced(code, ""), {name: text}) == {name: text.replace("1", "2")}


def test_a_new_file_may_hold_a_block_of_its_own(after):
    text = f"# Title\n{fenced('make', 'bash')}The end."
    assert after(f"B.md\n{fenced(text, 'md')}")["B.md"] == f"{text}\n"


def test_the_first_of_two_versions_is_the_edit(after):
    assert after(SQUARED + fenced("def area(r):\n    pass")) == after(SQUARED)
