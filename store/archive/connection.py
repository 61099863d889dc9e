"""Reaching an archive, and saying what went wrong without ever showing a password."""

import re
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Final, LiteralString, cast

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from ...events import SaysoError

SCHEMA_VERSION: Final = 4
_PLACE: Final = ("host", "hostaddr", "port")
_UNSET: Final = dict.fromkeys((*_PLACE, "dbname", "options", "sslrootcert"), "")
_BAD_DSN: Final = (
    "The DSN cannot be read. Give one like postgresql://USER@HOST/DATABASE. "
    "Percent-encode any @, / or % in a password, or keep it in PGPASSWORD or ~/.pgpass."
)


class ArchiveError(SaysoError):
    pass


class DisconnectedError(ArchiveError):
    """The archive's server is away. What was under way may or may not have been committed."""


class RejectedError(ArchiveError):
    """The archive's server found fault with the data itself."""


class Archive(AbstractContextManager["Archive"]):
    """A connection to a team's archive, for a `with` block. `using` can raise `ArchiveError`.

    If `pinned`, the DSN alone says where to connect, whatever libpq's variables say.
    """

    def __init__(self, dsn: str, *, connect_s: int = 10, pinned: bool = False) -> None:
        timeouts = {"connect_timeout": str(connect_s), "tcp_user_timeout": "60000"}
        self._parameters = timeouts | (_UNSET if pinned else {}) | _parse(dsn)
        self._db: psycopg.Connection | None = None
        self._is_current = False

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._db:
            self._db.close()

    @property
    def hosts(self) -> list[str]:
        """Every host that the DSN names, with each port. A socket on this machine is no host."""
        names, numbers, ports = (self._parameters.get(key, "").split(",") for key in _PLACE)
        hosts = (host.lower() for host in (*names, *numbers) if host[:1] not in ("", "/"))
        return [f"{host}:{port or 5432}" for host in hosts for port in ports]

    @contextmanager
    def using(self, *, checked: bool = True) -> Generator[psycopg.Connection]:
        """The connection, made anew if it was lost. Each statement commits by itself."""
        try:
            if self._db is None or self._db.closed:
                self._db, self._is_current = self._connect(), False
            if checked and not self._is_current:
                if (version := _version_of(self._db)) < SCHEMA_VERSION:
                    raise ArchiveError(
                        f"The archive's schema has version {version}, and this sayso needs "
                        f"{SCHEMA_VERSION}. Have its owner run `sayso archive init` on it."
                    )
                self._is_current = True
            yield self._db
        except psycopg.Error as error:
            raise self._explained(error) from None

    @property
    def destination(self) -> str:
        with self.using() as db:
            return f"{db.info.host}:{db.info.port}/{db.info.dbname}"

    def initialise(self) -> int:
        """Make the schema and the roles, or run each migration that the archive lacks.

        Returns the version that was there, or 0.
        """
        with self.using(checked=False) as db, db.transaction():
            if db.info.parameter_status("server_encoding") != "UTF8":
                raise ArchiveError("The archive needs a database whose encoding is UTF8.")
            db.execute("SELECT pg_advisory_xact_lock(hashtext('sayso'))")
            exists = db.execute("SELECT WHERE to_regnamespace('sayso') IS NOT NULL").rowcount
            found = _version_of(db) if exists else 0
            for step in range(found + 1, SCHEMA_VERSION + 1):
                schema = Path(__file__).with_name(f"schema-{step}.sql").read_text("utf-8")
                db.execute(cast(LiteralString, schema))
            return found

    def _connect(self) -> psycopg.Connection:
        """Connect, and set or prepare nothing: a pooler may give each transaction a new backend."""
        parameters = cast(dict[str, Any], self._parameters | {"client_encoding": "UTF8"})
        return psycopg.Connection.connect(autocommit=True, prepare_threshold=None, **parameters)

    def _explained(self, error: psycopg.Error) -> ArchiveError:
        # A server's detail quotes the data, and so may be of any size.
        text = " ".join((error.diag.message_primary or str(error)).split())[:500].rstrip(".")
        for key, secret in self._parameters.items():
            if "password" in key and secret:
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "[hidden]", text)
        match error:
            case errors.UndefinedTable() | errors.InvalidSchemaName():
                return ArchiveError("That database has no archive. Run `sayso archive init` on it.")
            case errors.InsufficientPrivilege():
                return ArchiveError(
                    f"The archive refused: {text}. To push takes the role sayso_writer, to read"
                    " sayso_auditor, and to set it up or prune it a database's owner who may"
                    " create roles."
                )
            case psycopg.DataError() | psycopg.IntegrityError():
                return RejectedError(f"The archive rejected it: {text}.")
            case _ if self._db is None or self._db.closed:
                return DisconnectedError(f"Cannot reach the archive: {text}.")
            case _:
                return ArchiveError(f"The archive failed: {text}.")


def _parse(dsn: str) -> dict[str, str]:
    """Read a DSN with care: libpq's errors quote it, and take a bit of a password for a host."""
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(dsn.strip()).items()}
    except (psycopg.Error, UnicodeError):
        raise ArchiveError(_BAD_DSN) from None
    is_misread = any("@" in parameters.get(key, "") for key in ("host", "dbname"))
    if not parameters or is_misread or re.search(r"[^\d,]", parameters.get("port", "")):
        raise ArchiveError(_BAD_DSN)
    return parameters


def _version_of(db: psycopg.Connection) -> int:
    query = "SELECT max(version), to_regclass('sayso.revision') IS NOT NULL FROM sayso.version"
    [(version, has_revisions)] = db.execute(query)
    if version == 1 and has_revisions:  # Schema 3 alone kept its number in that table.
        version = 3
    if version not in range(1, SCHEMA_VERSION + 1):
        raise ArchiveError(
            f"The archive's schema has version {version}, and this sayso knows those up to "
            f"{SCHEMA_VERSION}. Upgrade sayso to use it."
        )
    return version
