"""A real PostgreSQL server of one's own, on loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from .http import free_port

PROGRAMS = Path(__file__).parents[2] / ".cache/postgres/bin"
PASSWORD = "sw0rdfish-pw"
# PostgreSQL refuses to be root. In a user namespace it is not, and keeps its access.
_DISGUISE = ["/usr/bin/unshare", "--map-user=65534"] if os.geteuid() == 0 else []


class Postgres:
    def __init__(self, programs, folder):
        self._programs, self._folder, self.port = programs, folder, free_port()
        self._numbers = count(1)

    def __enter__(self):
        self._folder.mkdir(parents=True, exist_ok=True)
        (secret := self._folder / "password").write_text(PASSWORD)
        options = ["-U", "admin", "-E", "UTF8", "-A", "password", "--no-locale", "--no-sync"]
        self.run("initdb", "-D", self._folder / "data", f"--pwfile={secret}", *options)
        self.control("start")
        return self

    def __exit__(self, *_):
        self.control("stop")

    def control(self, verb):
        """`stop` and `restart` are as abrupt as a crash."""
        settings = f"-p {self.port} -h 127.0.0.1 -k ''"
        options = ["-D", self._folder / "data", "-l", self._folder / "log", "-o", settings]
        self.run("pg_ctl", verb, "-m", "immediate", *options)

    def use_tls(self):
        """Returns the certificate, which is for the name localhost."""
        key, certificate = (self._folder / f"data/server.{end}" for end in ("key", "crt"))
        options = [
            "req",
            "-new",
            "-x509",
            "-nodes",
            "-days",
            "1",
            "-config",
            "/dev/null",
            "-subj",
            "/CN=localhost",
        ]
        self.run("openssl", *options, "-keyout", key, "-out", certificate)
        sql(self.dsn("postgres"), "ALTER SYSTEM SET ssl = on")
        self.control("restart")
        return certificate

    @contextmanager
    def pooler(self):
        """PgBouncer in transaction mode, with one connection for each login. Yields its port."""
        program, port = shutil.which("pgbouncer", path="/usr/sbin:/usr/bin"), free_port()
        assert program, "This test needs pgbouncer. Install your system's package."
        users, settings = self._folder / "users", self._folder / "pgbouncer.ini"
        users.write_text("".join(f'"{name}" "{PASSWORD}"\n' for name in ("alice", "auditor")))
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nunix_socket_dir =\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\npool_mode = transaction\n"
            f"default_pool_size = 1\nauth_type = plain\nauth_file = {users}\n"
        )
        command = [*_DISGUISE, program, settings]
        with subprocess.Popen(command, env={}, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("process up" in line for line in process.stderr)
                yield port
            finally:
                process.kill()

    def run(self, program, *arguments):
        command = [*_DISGUISE, self._programs / program, *arguments]
        return subprocess.run(command, env={}, check=True, stdout=subprocess.PIPE, text=True).stdout

    def dsn(self, database, login="admin"):
        return f"postgresql://{login}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"team{next(self._numbers)}"
        sql(self.dsn("postgres"), f"CREATE DATABASE {name}")
        return name


def sql(dsn, statement, *values):
    with psycopg.connect(dsn, autocommit=True) as db:
        cursor = db.execute(statement, values or None)
        return cursor.fetchall() if cursor.description is not None else None
