import sys

from support.written import runner


def test_without_the_extra_the_archive_says_how_to_get_it_and_replay_works(capsys, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("sayso.store.archive")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    replay = runner(capsys, monkeypatch)
    code, _, err = replay("list", "--from", "dbname=team")
    assert (code, "[postgres]" in err) == (1, True)
    assert replay("ledger")[0] == 0
