"""A real PostgreSQL server of one's own, on loopback."""

import os
import subprocess
from itertools import count

import psycopg

from .http import free_port

PASSWORD = "sw0rdfish-pw"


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

    def run(self, program, *arguments):
        # PostgreSQL refuses to be root. In a user namespace it is not, and keeps its access.
        disguise = ["/usr/bin/unshare", "--map-user=65534"] if os.geteuid() == 0 else []
        command = [*disguise, self._programs / program, *arguments]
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
