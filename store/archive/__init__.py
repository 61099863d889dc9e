"""The team archive, on PostgreSQL. Nothing outside this package imports its driver."""

from importlib.util import find_spec

from ...events import SaysoError

if find_spec("psycopg") is None:
    raise SaysoError(
        "The archive needs the extra `postgres`. In sayso's clone, run:"
        " pipx install --force '.[postgres]' (or pip, if you installed it so)"
    )
