import json
import subprocess
import sys

import pytest

from sayso.config import find_home
from sayso.events import SaysoError
from sayso.tools.trial.candidates import Fix, fix_in
from sayso.tools.trial.checks import check_for, narrowed
from sayso.tools.trial.history import ProjectHistory
from sayso.tools.trial.mining import BugMiner

pytestmark = pytest.mark.real


async def mine(folder, check=None, count=5, limit_s=60):
    miner = BugMiner(find_home(), ProjectHistory(folder), check, limit_s)
    await miner.search(count)
    return miner


@pytest.mark.parametrize(
    ("files", "verdict"),
    [
        ({"a.py": "x = 2\n", "test_a.py": "x\n", "NEWS": "x", "docs/conf.py": "y"}, None),
        ({"a.py": "def _aid(): ...\n", "test_a.py": "x\n"}, None),
        ({"a.py": "x = 2\n"}, "no_test"),
        ({"test_a.py": "x\n"}, "no_test"),
        ({"a.py": "x = 2\n", "test_a.py": None}, "no_test"),
        ({"a.py": "x = 2\n" * 30, "test_a.py": "x\n"}, "large"),
        ({"b.py": "x = 2\n", "test_a.py": "x\n"}, "large"),
        ({"a.py": "x = 1\ndef half(): ...\n", "test_a.py": "half()\n"}, "feature"),
        ({"a.js": "exports.half = function () {}\n", "a.test.js": "a.half()\n"}, "feature"),
    ],
)
def test_a_fix_is_known_by_its_shape(repo, files, verdict):
    repo.commit({"a.py": "x = 1\n", "a.js": "\n", "test_a.py": "\n"})
    commit = repo.commit(files, "Fix a bug")
    history = ProjectHistory(repo.root)
    [changes] = history.changes([commit])
    assert fix_in(history, changes) == (verdict or Fix(commit, ("a.py",), ("test_a.py",)))


async def test_only_a_fix_that_turns_its_tests_is_a_bug(repo):
    fix = repo.with_a_bug()
    source, test = ((repo.root / name).read_text() for name in ("calc.py", "test_calc.py"))
    repo.commit({"calc.py": f"{source}# a\n", "test_calc.py": f"{test}# a\n"}, "Fix a bug")
    repo.commit({"calc.py": f"{source}# b\n", "test_calc.py": "import gone\n"}, "Fix a bug")
    miner = await mine(repo.root)
    assert [(bug.commit, bug.check) for bug in miner.bugs] == [
        (fix, "python3 -m unittest test_calc.py")
    ]
    assert miner.dropped == {"passes": 1, "still_fails": 1}
    assert "gone" in miner.why_no_more()


async def test_the_newest_come_first_and_a_fix_counts_once(repo):
    older, newer = repo.with_a_bug(), repo.with_a_bug()
    miner = await mine(repo.root)
    assert [bug.commit for bug in miner.bugs] == [newer] != [older]
    assert miner.dropped["repeat"] == 1


async def test_an_old_config_that_cannot_be_read_drops_only_its_commit(repo):
    repo.with_a_bug({".sayso.toml": "local_only ="})
    repo.commit({".sayso.toml": None})
    assert (await mine(repo.root)).dropped["still_fails"] == 1


async def test_a_check_that_hangs_is_stopped(repo):
    repo.with_a_bug()
    assert (await mine(repo.root, "sleep 30", limit_s=0.2)).dropped == {"slow": 1}


async def test_a_package_of_a_larger_repository_is_tried_alone(repo):
    repo.root /= "lib"
    repo.with_a_bug({"pyproject.toml": "", "docs/index.md": ""})
    [bug] = (await mine(repo.root / "docs")).bugs
    assert bug.sources == ("calc.py",)


@pytest.mark.parametrize("check", [None, "python -m unittest {tests}"])
@pytest.mark.parametrize("sandboxed", [False, pytest.param(True, marks=pytest.mark.real)])
async def test_the_copy_is_run_and_not_the_editable_install(repo, user, check, sandboxed):
    if sandboxed:
        user.install("bwrap")
    package = {"src/calc/__init__.py": "from .sums import *\nfrom ._version import *\nimport aid\n"}
    repo.with_a_bug({**package, ".gitignore": ".venv\n_version.py\n"}, "src/calc/sums.py")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    [site] = repo.root.glob(".venv/lib/*/site-packages")
    repo.write({site / "calc.pth": f"{repo.root}/src", site / "aid.py": ""})
    repo.write({"src/calc/_version.py": ""})
    before = user.files()
    assert len((await mine(repo.root, check)).bugs) == 1
    assert user.files() == before


async def test_node_finds_its_packages_and_the_copy_of_its_own(repo, user):
    user.install("bwrap")
    user.install("node")
    test = "require('aid'); require('assert').equal(require('@own/calc')({0}), {0} * 2)\n"
    source = "packages/calc/index.js"
    repo.write({"node_modules/aid/index.js": "", "package.json": "{}"})
    (repo.root / "node_modules/@own").mkdir()
    (repo.root / "node_modules/@own/calc").symlink_to("../../packages/calc")
    repo.commit({".gitignore": "node_modules/", source: "module.exports = n => n + 2\n"})
    repo.commit({source: "module.exports = n => n * 2\n", "a.test.js": test.format(3)})
    assert [bug.check for bug in (await mine(repo.root)).bugs] == ["node --test a.test.js"]


async def test_old_code_cannot_write_to_the_working_tree(repo, user):
    user.install("bwrap")
    repo.with_a_bug()
    await mine(repo.root, f"touch {repo.root}/left")
    assert not (repo.root / "left").exists()


async def test_a_suggested_check_needs_a_sandbox(repo):
    repo.with_a_bug({".sayso.toml": 'check = "touch left"'})
    with pytest.raises(SaysoError, match="--check"):
        await mine(repo.root)


async def test_the_configured_check_is_the_default(repo, user):
    user.configure(rules=[{"task": "code-implement", "check": "python3 -m unittest -q"}])
    repo.with_a_bug()
    [bug] = (await mine(repo.root)).bugs
    assert bug.check.endswith("python3 -m unittest -q test_calc.py")


@pytest.mark.parametrize(
    ("check", "is_narrowed"),
    [
        ("uv run pytest -q --tb=short", True),
        (".venv/bin/python -m pytest", True),
        ("npx vitest run", True),
        ("pytest tests/unit", False),
        ("pytest && ruff check", False),
        ("make test", False),
    ],
)
def test_only_a_bare_runner_is_narrowed(check, is_narrowed):
    assert narrowed(check) == (f"{check} {{tests}}" if is_narrowed else check)


@pytest.mark.parametrize(
    ("script", "check"),
    [
        ("mocha -r env test/", "node_modules/.bin/mocha --exit -r env 'test/a b.js'"),
        ("eslint . && jest", "node_modules/.bin/jest 'test/a b.js'"),
        ("vitest", "node_modules/.bin/vitest run 'test/a b.js'"),
        ("node --import tsx --test", "node --import tsx --test 'test/a b.js'"),
        ("tape test/*.js", "npm test"),
    ],
)
def test_the_test_script_names_the_runner(repo, script, check):
    tests = {"test/a b.js": "", "test/support/env.js": ""}
    repo.write({"package.json": json.dumps({"scripts": {"test": script}}), **tests})
    assert check_for(Fix("", ("a.js",), tuple(tests)), repo.root, repo.root, None) == check
