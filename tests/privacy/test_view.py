"""Which writes would widen the view of a later session, and that none widens this one's."""

from pathlib import Path

import pytest

from sayso.privacy import Privacy
from sayso.privacy.view import View

IGNORED = ["conf/local.toml", "out/dump"]


def write(path, text="a\n"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def new_view():
    view = View(Privacy(str(Path.cwd())))
    view.refresh()
    assert [*view.left_out()]  # A session does so before an agent starts.
    return view


@pytest.fixture(autouse=True)
def files(user):
    for path in (*IGNORED, ".env", "src/a.py", "vendor/lib/b.go", ".venv/pyvenv.cfg"):
        write(path)
    write(".gitignore", "local.toml\nout/\n.env\n.venv\n")


@pytest.mark.parametrize(
    ("writes", "revealed"),
    [
        ({".gitignore": b"local.toml\nout/\ndist/\n"}, []),
        ({".gitignore": b"\xef\xbb\xbf*.toml\r\nout\r\n"}, []),
        ({".gitignore": b"out/\n", "conf/.gitignore": b"local.toml\n"}, []),
        ({"out/.gitignore": b"!dump\n", "src/a.py": None}, []),
        ({".venv/pyvenv.cfg": b"", "pyvenv.cfg": b""}, []),
        ({".gitignore": b"out/\n"}, ["conf/local.toml"]),
        ({"conf/.gitignore": b"!local.toml\n"}, ["conf/local.toml"]),
        ({".gitignore": b""}, IGNORED),
        ({"conf/.gitignore": None}, IGNORED),
        ({"conf/.GitIgnore": b"!*\n"}, IGNORED),
        ({".gitignore": b"local.toml\nout/\nvendor/\n"}, ["vendor/"]),
        ({"out/pyvenv.cfg": b"", "conf/CACHEDIR.TAG": b""}, ["conf/", "out/"]),
        ({"src/conda-meta/history": b""}, ["src/"]),
    ],
)
def test_what_some_writes_would_reveal(writes, revealed):
    view = new_view()
    assert view.revealed_by(writes) == revealed
    assert any(map(view.depends_on, writes)) or not revealed


@pytest.mark.parametrize("is_link", [True, False])
def test_an_ignore_file_counts_under_any_name(is_link):
    write("rules", "*.py\n")
    if is_link:
        Path("src/.gitignore").symlink_to("../rules")
    else:
        write(".git/config", "[core]\nexcludesFile = rules\n")
    assert "src/a.py" in new_view().revealed_by({"rules": b""})


@pytest.mark.parametrize("rules", ["!local.toml\n", "\ufeff!*\r\n", "# a\x0b!*\n"])
def test_a_linked_gitignore_shows_nothing_that_git_ignores(rules):
    write("conf/rules", f"{rules}b.py\n")
    write("conf/b.py")
    Path("conf/.gitignore").symlink_to("rules")
    assert not any(map(new_view().holds, ["conf/local.toml", "conf/b.py"]))


@pytest.mark.parametrize(
    ("path", "text"),
    [(".gitignore", ".env\n"), ("conf/.gitignore", "!local.toml\n"), ("conf/pyvenv.cfg", "")],
)
def test_a_write_widens_only_a_later_view(path, text):
    view = new_view()
    write(path, text)
    view.refresh()
    assert (view.holds("conf/local.toml"), new_view().holds("conf/local.toml")) == (False, True)
