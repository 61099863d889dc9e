"""sayso as users install it: in a new environment, away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def run(pytestconfig):
    """Run a command with this machine's own settings, which pip needs to reach its index."""

    def run(*argv, cwd=None):
        env = pytestconfig.outer_environ
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def source(tmp_path, run):
    """The files that a commit would hold now, with no leftovers from an earlier build."""
    folder = tmp_path / "source"
    listing = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    return folder


@pytest.mark.parametrize("form", ["wheel", "git URL"])
def test_the_demo_runs_once_installed(user, tmp_path, source, run, form):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    pip, sayso = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/sayso"
    if form == "wheel":
        run(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path / "dist", source)
        [package] = (tmp_path / "dist").glob("sayso-*.whl")
    else:
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], ["commit", "--message", "All"]):
            subprocess.run([*git, *command], cwd=source, env=user.env, check=True)
        package = f"git+{source.as_uri()}"
    run(pip, "install", package)
    shutil.rmtree(source)

    demo = subprocess.run(
        [sayso, "demo"], input="", cwd=user.project, env=user.env, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "ledger" in demo.stdout.lower()
    assert user.files() == {}
    assert list(user.data.iterdir()) == []
