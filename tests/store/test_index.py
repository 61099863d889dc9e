import sqlite3
from contextlib import closing

import pytest

from sayso.store import index


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "_SETTLED_NS", -(10**9))
    (log := tmp_path / "a.db").write_text("a zebra")
    return log


def read(folder, log):
    return dict(index.indexed(folder, "titles", log.parent, str, lambda path: path.read_text()))


def test_no_drop_can_come_between_the_last_look_at_a_log_and_the_save(tmp_path, log, monkeypatch):
    folder, stamps, could_write = tmp_path / "index", index._stamps, []

    def look(sessions):
        with closing(sqlite3.connect(folder / index._FILE, timeout=0)) as db:
            try:
                could_write.append(bool(db.execute("BEGIN IMMEDIATE")))
            except sqlite3.OperationalError:
                could_write.append(False)
        return stamps(sessions)

    monkeypatch.setattr(index, "_stamps", look)
    assert (read(folder, log), could_write) == ({"a": "a zebra"}, [True, False])
    assert b"zebra" in (folder / index._FILE).read_bytes()
    index.drop(folder, "a")
    assert not any(b"zebra" in file.read_bytes() for file in folder.iterdir())


def test_the_answer_is_the_same_where_there_can_be_no_index(tmp_path, log):
    (folder := tmp_path / "index").touch()
    assert read(folder, log) == {"a": "a zebra"}


def test_what_other_code_worked_out_is_not_used(tmp_path, log, monkeypatch):
    def read_with(code):
        index._code_stamp.cache_clear()
        return dict(index.indexed(tmp_path / "index", "titles", tmp_path, str, lambda _: code))

    (package := tmp_path / "sayso" / "core").mkdir(parents=True)
    (package / "__init__.py").touch()
    monkeypatch.setattr(index, "_PACKAGE", package.parent)
    assert read_with("old") == read_with("not run") == {"a": "old"}
    (package / "new.py").touch()
    assert read_with("new") == {"a": "new"}
