import os
from functools import partial

import pytest

from sayso.tree import Stamp, is_remade, listing, name_in, parent_of, stamp_of, walk


@pytest.fixture
def top(user):
    for folder in ("a/deep", "b"):
        (user.project / folder).mkdir(parents=True)
    (user.project / "a/file").touch()
    (user.project / "link").symlink_to("a")
    os.mkfifo(user.project / "pipe")
    return user.project


def test_a_walk_goes_outermost_first_and_follows_no_link(top):
    assert list(walk(partial(listing, top))) == [
        ("", {"a/": "folder", "b/": "folder", "link": "link", "pipe": "other"}),
        ("a/", {"a/deep/": "folder", "a/file": "file"}),
        ("a/deep/", {}),
        ("b/", {}),
    ]


def test_a_folder_that_is_deleted_from_the_entries_is_not_entered(top):
    entered = []
    for folder, entries in walk(partial(listing, top)):
        entered.append(folder)
        entries.pop("a/", None)
    assert entered == ["", "b/"]


def test_a_folder_that_has_gone_is_passed_over_unless_the_walk_is_strict(top):
    lenient, strict = (walk(partial(listing, top), strict=each) for each in (False, True))
    assert next(lenient) == next(strict)
    (top / "b").rmdir()
    assert [folder for folder, _ in lenient] == ["a/", "a/deep/"]
    with pytest.raises(FileNotFoundError):
        list(strict)


@pytest.mark.parametrize(
    ("path", "parent", "name"), [("a", "", "a"), ("a/", "", "a"), ("a/b/c/", "a/b/", "c")]
)
def test_the_parts_of_a_path(path, parent, name):
    assert (parent_of(path), name_in(path)) == (parent, name)


@pytest.mark.parametrize(
    ("folder", "entries", "remade"),
    [
        ("web/node_modules/", [], True),
        ("env/", ["env/pyvenv.cfg"], True),
        ("env/", ["env/main.py"], False),
        ("", ["pyvenv.cfg"], False),
    ],
)
def test_a_remade_folder_is_known_by_its_name_or_a_marker(folder, entries, remade):
    assert is_remade(folder, entries) is remade


def test_only_files_links_and_folders_have_a_stamp(top):
    names = ("a", "a/file", "link", "pipe", "absent")
    assert [name for name in names if stamp_of(top / name)] == ["a", "a/file", "link"]


@pytest.mark.parametrize(
    ("ctime_ns", "later_ms", "settled"),
    [(10**9 + 1, 10, False), (10**9 + 1, 100, True), (10**9, 1000, False), (10**9, 3000, True)],
)
def test_a_stamp_from_a_coarse_clock_takes_longer_to_settle(ctime_ns, later_ms, settled):
    stamp = Stamp(0, 0, 0, ctime_ns, 0, (0, 0))
    assert stamp.is_settled(ctime_ns + later_ms * 10**6) is settled
