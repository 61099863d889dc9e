import json

import pytest

from sayso.agent.repair.code_blocks import BlockEdits
from sayso.agent.repair.project import Project
from sayso.privacy import Privacy

SOURCE = "def f(x):\n    y = x\n    return 0\n\n\ndef g(x):\n    go()\n    return 0\n"
HEAD = "--- a/a.py\n+++ b/a.py\n"
CHANGE = "-    y = x\n+    y = 1\n"
CHANGED = SOURCE.replace("y = x", "y = 1")
MISFIT = ["a change does not fit a.py"]


def diff(text):
    return f"```diff\n{text}```\n"


@pytest.fixture
def patched(tmp_path):
    def patched(reply):
        root, text, blocks = tmp_path.resolve(), SOURCE, BlockEdits("Fix it.")
        (root / "a.py").write_text(SOURCE)
        blocks.saw("a.py", SOURCE)
        edits = blocks.edits(reply, Project(root, Privacy(str(root))), anywhere=True)
        for given in (json.loads(call.arguments) for call in edits.calls):
            text = text.replace(given["old"], given["new"])
        return text, edits.faults

    return patched


def test_an_insertion_that_is_given_twice_is_made_once(patched):
    reply = diff(f"{HEAD}@@\n     y = x\n+    y += 1\n") * 2
    assert patched(reply) == (SOURCE.replace("y = x\n", "y = x\n    y += 1\n"), [])


def test_a_hunk_whose_context_is_nowhere_does_not_fit(patched):
    assert patched(diff(f"{HEAD}@@\n def h(z):\n     z.go()\n{CHANGE}")) == (SOURCE, MISFIT)


@pytest.mark.parametrize("context", [" def h(z):\n", " def f(x):\n     wrong()\n"])
def test_a_unique_line_fits_though_one_line_of_context_is_wrong(patched, context):
    assert patched(diff(f"{HEAD}@@\n{context}{CHANGE}")) == (CHANGED, [])


@pytest.mark.parametrize(
    "reply",
    [
        diff(f"--- a/zzz.py\n+++ b/zzz.py\n@@\n{CHANGE}"),
        "zzz.py\n<<<<<<< SEARCH\n    y = x\n=======\n    y = 1\n>>>>>>> REPLACE",
    ],
)
def test_a_hunk_for_a_missing_file_changes_no_other(patched, reply):
    assert patched(reply) == (SOURCE, ["a change does not fit zzz.py"])


def test_a_name_in_the_prose_is_not_the_patchs_file(patched):
    assert patched("As docs/old.md says:\n" + diff(CHANGE)) == (CHANGED, [])


def test_the_second_of_two_overlapping_changes_is_reported(patched):
    reply = diff(f"{HEAD}@@\n{CHANGE}@@\n{CHANGE.replace('1', '2')}")
    assert patched(reply) == (CHANGED, MISFIT)


@pytest.mark.parametrize(
    "reply",
    [
        diff("--- a/a.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-    y = x\n"),
        "*** Begin Patch\n*** Delete File: a.py\n*** End Patch",
    ],
)
def test_a_deletion_is_reported_and_not_made(patched, reply):
    assert patched(reply) == (SOURCE, ["a patch cannot delete a.py"])


@pytest.mark.parametrize(
    ("heading", "above"),
    [("def f(x):", "y = x"), ("def g(x):", "go()"), ("-1,1 +1,1 @@ def g(x):", "go()")],
)
def test_a_hunks_heading_breaks_a_tie(patched, heading, above):
    made = SOURCE.replace(f"{above}\n    return 0", f"{above}\n    return 1")
    assert patched(diff(f"{HEAD}@@ {heading}\n-    return 0\n+    return 1\n")) == (made, [])


@pytest.mark.parametrize("place", ["@@ -1,2 +1,2 @@", "@@"])
@pytest.mark.parametrize("gap", ["", "\n"])
def test_a_bullet_after_an_unfenced_diff_is_prose(patched, place, gap):
    reply = f"{HEAD}{place}\n def f(x):\n{CHANGE}{gap}- This fixes it.\n- So there.\n"
    assert patched(reply) == (CHANGED, [])
