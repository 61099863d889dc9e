"""Looking at sessions."""

import select
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from json import dumps, loads
from typing import TYPE_CHECKING, Annotated, Final

import typer

from ...events import SaysoError
from ..output import print_result
from .options import From, Id, Json, announce, origin_of, report, source

if TYPE_CHECKING:
    from ...events.codec import Row

_POLL_S: Final = 0.2

Turn = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Only this turn; 0 is outside any turn.")
]
Types = Annotated[
    list[str] | None,
    typer.Option("--type", metavar="TYPE", help="Only these events. Repeat it, or use commas."),
]
Follow = Annotated[bool, typer.Option("--follow", help="Go on printing new events, until Ctrl-C.")]
Full = Annotated[bool, typer.Option("--full", help="Whole prompts, replies, outputs and diffs.")]
At = Annotated[
    int | None, typer.Option(min=1, metavar="SEQ", help="Show the state after this event instead.")
]


def list_sessions(dsn: From = None, json: Json = False) -> None:
    """List the sessions, newest first."""
    from ...tools.replay.listing import listing_text
    from ...tools.replay.logs import Damage

    damage = Damage()
    with source(dsn) as reader:
        found = reader.summaries(damage)
        summaries = sorted(found, key=lambda each: (each.updated, each.session), reverse=True)
    print_result(summaries, listing_text, json=json)
    report(damage)


def show(
    context: typer.Context,
    name: Id,
    turn: Turn = None,
    types: Types = None,
    follow: Follow = False,
    full: Full = False,
    at: At = None,
    dsn: From = None,
    json: Json = False,
) -> None:
    """Show a session as a timeline, or its state at one event."""
    from ...store.chain import record_of
    from ...tools.replay.snapshot import snapshot, snapshot_text
    from ...tools.replay.timeline import timeline, types_named

    [log] = context.with_resource(source(dsn)).logs(name)
    if not json:
        announce(log)
    as_json = partial(_as_json, origin_of(log))
    if at is not None:
        if turn is not None or types or follow or full:
            raise SaysoError("--at shows one state. Leave out --turn, --type, --follow and --full.")
        print_result(snapshot(log, at), snapshot_text, json=json)
        return
    if follow and log.exported:
        raise SaysoError(f"{name} is a copy, which cannot be followed. Leave out --follow.")
    wanted = types_named(types or (), log)
    rows = _live_rows(name) if follow else log.rows()
    if turn is not None:
        rows = _of_turn(rows, turn, log.session)
    rows = (row for row in rows if not wanted or row.type in wanted)
    if json and not follow:
        _print_array(map(as_json, rows))
        return
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    lines = map(as_json, rows) if json else timeline(map(record_of, rows), full=full, width=width)
    try:
        for line in lines:
            print(line, flush=follow)
    except KeyboardInterrupt:
        if not follow:
            raise
    finally:
        sys.stdout.flush()  # What verified comes before any error, even where both go to one pipe.


def _of_turn(rows: "Iterable[Row]", turn: int, session: str) -> "Iterator[Row]":
    last = 0
    for row in rows:
        last = max(last, row.turn)
        if row.turn == turn:
            yield row
    if last < turn:
        raise SaysoError(f"Session {session} has no turn {turn}. It has {last}.")


def _live_rows(name: str) -> "Iterator[Row]":
    from ...config.paths import find_home
    from ...store.catalog import find_log
    from ...tools.replay.tail import follow

    return follow(find_log(find_home().sessions, name), _wait)


def _wait() -> None:
    time.sleep(_POLL_S)
    # A quiet log causes no write, and only a write would show that `head` has gone.
    output = select.poll()
    output.register(sys.stdout, 0)
    if any(flags & (select.POLLERR | select.POLLHUP) for _, flags in output.poll(0)):
        raise BrokenPipeError


def _as_json(origin: dict[str, str], row: "Row") -> str:
    from ...store.chain import record_of
    from ...store.jsonl import to_line

    record_of(row)  # An event that cannot be read is damage here too.
    # ASCII only, so that no control character gets through.
    return dumps(loads(to_line(row)) | origin)


def _print_array(items: Iterable[str]) -> None:
    """Print items as they come, and close the array even if they end in an error."""
    started = False
    try:
        for item in items:
            print(",\n" if started else "[", item, sep="", end="")
            started = True
    finally:
        print("]" if started else "[]", flush=True)
