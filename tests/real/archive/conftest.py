import pytest

from sayso.store.archive.connection import Archive
from support.postgres import PASSWORD, PROGRAMS, Postgres, sql
from support.written import runner

ROLES = {"alice": "sayso_writer", "bob": "sayso_writer", "auditor": "sayso_auditor"}


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    assert PROGRAMS.exists(), ".cache/postgres is missing. `make test-real` installs it."
    with Postgres(PROGRAMS, tmp_path_factory.mktemp("postgres")) as server:
        with Archive(server.dsn("postgres")) as archive:
            archive.initialise()
        for login, role in ROLES.items():
            statement = f"CREATE ROLE {login} LOGIN PASSWORD '{PASSWORD}' IN ROLE {role}"
            sql(server.dsn("postgres"), statement)
        yield server


@pytest.fixture
def team(server):
    """The DSN of each login, for a new and empty archive."""
    database = server.new_database()
    with Archive(server.dsn(database)) as archive:
        archive.initialise()
    return {login: server.dsn(database, login) for login in ("admin", *ROLES)}


@pytest.fixture
def replay(capsys, monkeypatch):
    return runner(capsys, monkeypatch)


@pytest.fixture
def push(capsys, monkeypatch, team):
    archive = runner(capsys, monkeypatch, "archive")
    return lambda *options, by="alice": archive("push", "--to", team[by], *options)
