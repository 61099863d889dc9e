"""`sayso replay`: the audit commands."""

import select
import shutil
import sys
import time
from collections.abc import Generator
from contextlib import contextmanager
from functools import cache, partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final, Literal

import typer
from msgspec.structs import asdict

from ..core.text import printable
from ..events import SaysoError
from .output import Json, print_array, print_json, print_result, warn

if TYPE_CHECKING:
    from ..tools.replay.archived import ArchiveSource
    from ..tools.replay.sources import LocalSource

app = typer.Typer(help="See what happened and why, offline.", rich_markup_mode=None)

_POLL_S: Final = 0.2
_ID_HELP = "A session's id, a unique prefix of it, `last`, or the path of a log."
_SINCE_HELP = "From an ISO date or time (UTC unless it has an offset), or an age: 7d, 12h, 30m."
_HEAD_HELP = "A head hash that you kept elsewhere. It shows a cut tail or a rewrite."
_AGAINST_HELP = "A team's archive. It shows a cut tail, a rewrite or a deleted log."

Id = Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP)]
AnyId = Annotated[str | None, typer.Argument(metavar="[ID]", help=f"{_ID_HELP} Default: all.")]
From = Annotated[
    str | None, typer.Option("--from", metavar="DSN", help="Read a team's archive instead.")
]
Since = Annotated[str | None, typer.Option(metavar="WHEN", help=_SINCE_HELP)]
Until = Annotated[
    str | None, typer.Option(metavar="WHEN", help="Up to such a time, and not including it.")
]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent.")]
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
Grep = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only rows with a request that held this text.")
]
File = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Only rows that held lines of this file.")
]
Body = Annotated[
    int | None, typer.Option(min=1, metavar="EVENT", help="Print the body of this request.")
]
Format = Annotated[
    Literal["jsonl", "html", "md"], typer.Option(case_sensitive=False, help="The format.")
]
NoContent = Annotated[
    bool, typer.Option("--no-content", help="Leave out prompts, replies, paths and diffs.")
]


@app.callback()
def start(context: typer.Context) -> None:
    from ..tools.replay.logs import showing_progress

    context.with_resource(showing_progress())


@app.command("list")
def list_sessions(dsn: From = None, json: Json = False) -> None:
    """List the sessions, newest first."""
    from ..tools.replay.sources import listing_text

    with _reading(dsn) as source:
        found = sorted(source.summaries(), key=lambda s: (s.updated, s.session), reverse=True)
        print_result(found, listing_text, json=json)


@app.command()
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
    from ..config import find_home
    from ..store.reader import find_log, record_of
    from ..tools.replay import logs
    from ..tools.replay import show as shown

    [log] = context.with_resource(_reading(dsn)).logs(name)
    if log.origin and not json:
        print(f"Session of {log.origin}")
    if at is not None:
        if turn is not None or types or follow or full:
            raise SaysoError("--at shows one state. Leave out --turn, --type, --follow and --full.")
        print_result(shown.snapshot(log, at), shown.snapshot_text, json=json)
        return
    if follow and log.exported:
        raise SaysoError(f"{name} is a copy, which cannot be followed. Leave out --follow.")
    wanted = shown.types_named(types or (), log)
    rows = logs.follow(find_log(find_home().sessions, name), _wait) if follow else log.rows()
    if turn is not None:
        rows = shown.of_turn(rows, turn, log.session)
    rows = (row for row in rows if not wanted or row.type in wanted)
    entries = (shown.json_entry(log, row) for row in rows)
    if json and not follow:
        print_array(entries)
        return
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    try:
        for line in (
            entries if json else shown.timeline(map(record_of, rows), full=full, width=width)
        ):
            print(line, flush=follow)
    except KeyboardInterrupt:
        if not follow:
            raise
    finally:
        sys.stdout.flush()  # What verified comes before any error, even where both go to one pipe.


@app.command()
def why(
    name: Id,
    turn: Annotated[int | None, typer.Option(min=1, help="Only this turn.")] = None,
    dsn: From = None,
    json: Json = False,
) -> None:
    """Tell why each turn went where it went, and who allowed what."""
    from ..core.words.explanation import explain, story_text

    with _reading(dsn) as source:
        [log] = source.logs(name)
        story = list(source.damage.gather([log], lambda log: explain(log.records(), turn)))
        if turn and not (story or source.damage.problems):
            raise SaysoError(f"Session {log.session} has no turn {turn}.")
        if json:
            print_json([asdict(sentence) | log.origin_fields for sentence in story])
        else:
            if log.origin:
                print(f"Session of {log.origin}")
            print(story_text(story))


@app.command()
def whatif(
    config: Annotated[Path, typer.Option(metavar="FILE", help="The config to try.")],
    name: AnyId = None,
    json: Json = False,
) -> None:
    """Decide each recorded turn again under another config. Runs no engine."""
    from ..config import Config, load_config
    from ..tools.replay.whatif import compare, comparisons_text

    if not config.is_file():
        raise SaysoError(f"There is no config file {config}.")

    @cache
    def config_for(workspaces: frozenset[str]) -> Config:
        first, *others = map(Path, sorted(workspaces) or ["/"])
        return load_config(config, first, earlier=others)

    config_for(frozenset[str]())  # A bad config is an error even with no session to try it on.
    with _reading(None) as source:
        logs = source.logs(name)
        found = list(source.damage.gather(logs, lambda log: compare(log.records(), config_for)))
        changed = [each for each in found if each.changed or each.unknown]
        print_result(changed, partial(comparisons_text, total=len(found)), json=json)


@app.command()
def ledger(
    name: AnyId = None,
    since: Since = None,
    until: Until = None,
    agent: Agent = None,
    grep: Grep = None,
    file: File = None,
    dsn: From = None,
    json: Json = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show what left this machine, and who allowed it."""
    from ..tools.replay.ledger import ledger_csv, ledger_text, newest_first
    from ..tools.replay.logs import scope_of
    from ..tools.replay.sent import SentSearch

    if json and csv:
        raise SaysoError("Give --json or --csv, not both.")
    scope = scope_of(since, agent, until)
    search = None if {grep, file} == {None} else SentSearch(grep, file)
    with _reading(dsn) as source:
        rows = [
            row for row in list(source.ledger(name, scope)) if scope.covers(row.at, [row.agent])
        ]
        if search:
            logs = {log.session: log for log in source.logs(name)}
            rows = search.among(rows, logs.__getitem__)
        rows = newest_first(rows)
        whole = {name, since, until, agent, dsn, search} == {None} and not source.damage.problems
        if csv:
            _write(ledger_csv(rows))
        else:
            print_result(rows, partial(ledger_text, whole=whole), json=json)
        sys.stdout.flush()
        for caveat in search.caveats if search else ():
            warn(caveat)


@app.command()
def report(since: Since = None, until: Until = None, agent: Agent = None, dsn: From = None) -> None:
    """Print one HTML page of what left in a period, by person, destination and day."""
    from ..tools.replay.html import report_page
    from ..tools.replay.ledger import newest_first
    from ..tools.replay.logs import scope_of

    scope = scope_of(since, agent, until)
    with _reading(dsn) as source:
        rows = (row for row in source.ledger(None, scope) if scope.covers(row.at, [row.agent]))
        where = "this machine" if dsn is None else "the team's machines"
        _write(report_page(newest_first(rows), scope, where, source.damage.problems))


@app.command()
def sent(name: Id, body: Body = None, dsn: From = None, json: Json = False) -> None:
    """List the requests that left, or print their bodies exactly."""
    from ..tools.replay.sent import body_of, sent_in, sent_table

    if json and body:
        raise SaysoError("--body prints one body as it is. Leave out --json.")
    with _reading(dsn) as source:
        [log] = source.logs(name)
        requests = source.damage.gather([log], sent_in)
        if json:
            print_array(dumps(each.as_json()) for each in requests)
        elif body is None:
            print(sent_table(requests))
        elif sys.stdout.isatty():
            print(printable(body_of(log, body).decode(errors="replace")))
        else:
            sys.stdout.buffer.write(body_of(log, body))


@app.command()
def stats(
    name: AnyId = None,
    since: Since = None,
    until: Until = None,
    agent: Agent = None,
    dsn: From = None,
    json: Json = False,
) -> None:
    """Add up outcomes, declines, bytes, tokens and reported cost."""
    from ..tools.replay.logs import scope_of
    from ..tools.replay.stats import aggregate, stats_text

    scope = scope_of(since, agent, until)
    with _reading(dsn) as source:
        print_result(aggregate(source.facts(name, scope), scope), stats_text, json=json)


@app.command()
def verify(
    name: AnyId = None,
    head: Annotated[str | None, typer.Option(metavar="HASH", help=_HEAD_HELP)] = None,
    against: Annotated[str | None, typer.Option(metavar="DSN", help=_AGAINST_HELP)] = None,
    dsn: From = None,
    json: Json = False,
) -> None:
    """Check the hashes and the consent rules of logs. Exits 1 if one fails."""
    from ..tools.replay.verify import verify

    if head is not None and name is None:
        raise SaysoError("A head belongs to one session. Run `sayso replay verify ID --head HASH`.")
    if against is None:
        with _reading(dsn) as source:
            results = [verify(log, head) for log in source.logs(name)]
    elif head is None and dsn is None:
        from ..config import find_home
        from ..store.archive.connection import Archive
        from ..tools.replay.archived import verify_against

        with Archive(against) as archive:
            results = list(verify_against(find_home(), archive, name, warn))
    else:
        raise SaysoError("--against checks local logs by itself. Leave out --head and --from.")
    print_result(results, lambda _: "\n".join(map(str, results)) or "There are no logs.", json=json)
    raise typer.Exit(0 if all(result.ok for result in results) else 1)


@app.command()
def export(
    name: Id, format: Format = "jsonl", no_content: NoContent = False, dsn: From = None
) -> None:
    """Print a session as JSON lines, as one HTML page, or as Markdown."""
    from ..store.jsonl import to_line
    from ..tools.replay.document import exported_rows, read_document

    with _reading(dsn) as source:
        [log] = source.logs(name)
        if format == "jsonl":
            for row in exported_rows(log, content=not no_content):
                _write(f"{to_line(row)}\n")
            return
        document = read_document(log, content=not no_content)

    from ..tools.replay.document import markdown_text
    from ..tools.replay.html import html_page

    _write(html_page(document) if format == "html" else markdown_text(document))
    if not document.verification.ok:
        problem = document.verification.problem
        raise SaysoError(f"The log does not verify, and the export says so. {problem}")


@contextmanager
def _reading(dsn: str | None) -> "Generator[LocalSource | ArchiveSource]":
    """Open this machine's logs, or an archive. Damaged logs are told of last, and exit 1."""
    from ..config import find_home
    from ..tools.replay.sources import LocalSource

    if dsn is None:
        yield (source := LocalSource(find_home()))
    else:
        from ..store.archive.connection import Archive
        from ..tools.replay.archived import ArchiveSource

        with Archive(dsn) as archive:
            yield (source := ArchiveSource(archive))
    for problem in (*source.damage.notes, *source.damage.problems):
        warn(problem)
    if source.damage.problems:
        raise typer.Exit(1)


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())  # UTF-8, whatever the locale.


def _wait() -> None:
    time.sleep(_POLL_S)
    # A quiet log causes no write, and only a write would show that `head` has gone.
    output = select.poll()
    output.register(sys.stdout, 0)
    if any(flags & (select.POLLERR | select.POLLHUP) for _, flags in output.poll(0)):
        raise BrokenPipeError
