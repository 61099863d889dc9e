"""`sayso replay`: the audit commands."""

import select
import shutil
import sys
import time
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Final, Literal

import typer
from msgspec.structs import asdict

from ..events import SaysoError
from . import replay_egress
from .output import Json, print_array, print_json, print_result, warn
from .replay_shared import Agent, AnyId, From, Id, Since, Until, reading, write_utf8

app = typer.Typer(help="See what happened and why, offline.", rich_markup_mode=None)

_POLL_S: Final = 0.2
_HEAD_HELP = "A head hash that you kept elsewhere. It shows a cut tail or a rewrite."
_AGAINST_HELP = "A team's archive. It shows a cut tail, a rewrite or a deleted log."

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

    with reading(dsn) as source:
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

    [log] = context.with_resource(reading(dsn)).logs(name)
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

    with reading(dsn) as source:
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
    with reading(None) as source:
        logs = source.logs(name)
        found = list(source.damage.gather(logs, lambda log: compare(log.records(), config_for)))
        changed = [each for each in found if each.changed or each.unknown]
        print_result(changed, partial(comparisons_text, total=len(found)), json=json)


for command in (
    replay_egress.ledger,
    replay_egress.report,
    replay_egress.sent,
    replay_egress.exposure,
):
    app.command()(command)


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
    with reading(dsn) as source:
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
        with reading(dsn) as source:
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

    with reading(dsn) as source:
        [log] = source.logs(name)
        if format == "jsonl":
            for row in exported_rows(log, content=not no_content):
                write_utf8(f"{to_line(row)}\n")
            return
        document = read_document(log, content=not no_content)

    from ..tools.replay.document import markdown_text
    from ..tools.replay.html import html_page

    write_utf8(html_page(document) if format == "html" else markdown_text(document))
    if not document.verification.ok:
        problem = document.verification.problem
        raise SaysoError(f"The log does not verify, and the export says so. {problem}")


def _wait() -> None:
    time.sleep(_POLL_S)
    # A quiet log causes no write, and only a write would show that `head` has gone.
    output = select.poll()
    output.register(sys.stdout, 0)
    if any(flags & (select.POLLERR | select.POLLHUP) for _, flags in output.poll(0)):
        raise BrokenPipeError
