"""Finding a fault by running the tests, judged by what the adviser's server received."""

import sys
from pathlib import Path

import pytest

from sayso import events as ev
from support.model import call, is_previewed
from support.session import live, of, turn

FAULT = "return weight * 3"
STEPS = "".join(f"def step_{n}(w):\n    return step_{n + 1}(w)\n\n\n" for n in range(30))
SOURCE = f"""\
def price(weight, code=""):
    return step_0(weight) if code != "abroad" else globals()["_" + code](weight, code * 2)


{STEPS}def step_30(w):
    return w


def _abroad(weight, label):
    {FAULT}
"""
TESTS = """\
import unittest
from shop import price

class Prices(unittest.TestCase):
    def test_home(self):
        self.assertEqual(price(7), 7)

    def test_far(self):
        self.assertEqual(price(7, "abr" + "oad"), 14)
"""
PYTEST = f"{sys.executable} -B -m pytest -q -p no:cacheprovider"
UNITTEST = f"{sys.executable} -B -m unittest"


@pytest.fixture
def consult(user, model, cloud):
    async def consult(check=UNITTEST, advice="Hm.", **settings):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
        user.configure(agents=agents, consult="big", escalation_agent="big", tries=1, **settings)
        model.script, cloud.script = [call("escalate", reason="Hard.")] * 2, [advice]
        async with live(user) as session:
            return await turn(session, "The tests fail.", check=check, answer=[True, False])

    Path("shop.py").write_text(SOURCE)
    Path("test_shop.py").write_text(TESTS)
    return consult


def asked(cloud):
    return cloud.chats[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    "check",
    [
        UNITTEST,
        *(
            pytest.param(each, marks=pytest.mark.real)
            for each in (PYTEST, f"PYTHONPATH=. {PYTEST} -x", "make")
        ),
    ],
)
async def test_the_faulty_line_is_shown_with_what_the_test_saw(user, cloud, consult, check):
    for name in ("bwrap", "make"):
        user.install(name)
    Path("Makefile").write_text(f"test:\n\t{PYTEST}\n")
    before = user.files()
    seen = await consult(check)
    assert FAULT in asked(cloud)
    assert "_abroad(weight=7, label='abroadabroad') returned 21" in asked(cloud)
    assert "step_20" not in asked(cloud)
    assert is_previewed(seen.questions[0], cloud.posts[0])
    assert user.files() == before


async def test_a_private_value_that_the_test_saw_is_withheld(cloud, consult):
    Path(".env").write_text("LABEL=harbour-orchid-9174\n")
    Path("shop.py").write_text(
        SOURCE.replace("code * 2", "'-'.join(['harbour', 'orchid', '9174'])")
    )
    await consult()
    assert FAULT in asked(cloud)
    assert "harbour-orchid-9174" not in asked(cloud)


async def test_a_check_that_cannot_be_traced_keeps_its_result(consult):
    seen = await consult(UNITTEST.replace("-B", "-BE"))
    [traced], first = of(seen.events, ev.FaultTraced), of(seen.events, ev.CheckFinished)[0]
    assert (traced.tests, first.tests_failed) == (0, 1)


FIX = "    return weight * 2"
UNSHOWN = (
    "@@ -1,2 +1,2 @@\n def step_20(w):\n-    return step_21(w)\n+    return step_21(w)  # Yes.\n"
)


@pytest.mark.real
@pytest.mark.parametrize(
    "advice",
    [
        f"```diff\n--- a/shop.py\n+++ b/shop.py\n{UNSHOWN}@@ -9 +9 @@\n-    {FAULT}\n+{FIX}\n```",
        f"--- shop.py\n+++ shop.py\n@@ -1,3 +1,3 @@\n # Not there.\n-    {FAULT}\n+{FIX}\n\nDone.",
        f"*** Begin Patch\n*** Update File: shop.py\n@@\n-    {FAULT}\n+{FIX}\n*** End Patch",
        f"shop.py\n```\n<<<<<<< SEARCH\n    {FAULT}\n=======\n{FIX}\n>>>>>>> REPLACE\n```",
        f"```diff\n-{FAULT}\n+{FIX.strip()}\n```",
        f"```python\ndef _abroad(weight, label):\n{FIX}\n```",
    ],
)
async def test_a_patch_is_applied_wherever_it_fits(consult, advice):
    seen = await consult(advice=advice)
    assert (seen.end.verified, of(seen.events, ev.Warned)[1:]) == (True, [])
    assert f"{FIX}\n" in Path("shop.py").read_text()
    assert ("# Yes." in Path("shop.py").read_text()) == ("# Yes." in advice)


@pytest.mark.real
@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("+++ b/shop.py\n@@\n-    return nothing\n+    return 1", "does not fit shop.py"),
        ("+++ b/.env\n@@\n-A=1\n+A=2", "does not fit .env"),
        (f"+++ b/shop.py\n@@\n-    {FAULT}\n+    return (", "break the syntax of shop.py"),
        (f"+++ b/shop.py\n@@\n-    {FAULT}\n+    return '[withheld]'", "withheld"),
    ],
)
async def test_a_patch_that_is_not_applied_says_why(user, consult, change, why):
    Path(".env").write_text("A=1\n")
    before = user.files()
    seen = await consult(advice=f"```diff\n{change}\n```")
    [warning] = (each.text for each in of(seen.events, ev.Warned) if "patch" in each.text)
    assert (why in warning, user.files()) == (True, before)


async def test_values_stay_here_if_the_test_read_an_ignored_file(cloud, consult):
    Path(".gitignore").write_text("*.csv\n")
    Path("people.csv").write_text("Margarethe,184000\n")
    Path("shop.py").write_text(
        SOURCE.replace("code * 2", "open('people.csv').read().split(',')[0]")
    )
    await consult()
    assert (FAULT in asked(cloud), "Margarethe" in asked(cloud)) == (True, False)


@pytest.mark.real
async def test_a_traced_run_that_is_cut_short_leaves_nothing(user, consult):
    swap = "import os, time\nif 'SAYSO_PROBE' in os.environ:\n"
    swap += "    open('mine.ini', 'w').write('test'); os.mkdir('work'); time.sleep(60)\n"
    Path("test_shop.py").write_text(swap + TESTS)
    Path("mine.ini").write_text("mine")
    seen = await consult(advice=f"```diff\n-    {FAULT}\n+{FIX}\n```")
    assert (seen.end.verified, Path("mine.ini").read_text()) == (True, "mine")
    assert not Path("work").exists()
