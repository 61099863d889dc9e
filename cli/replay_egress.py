"""The `sayso replay` commands that tell what left this machine."""

import sys
from functools import partial
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from ..core.text import printable
from ..events import SaysoError
from .output import Json, print_array, print_json, print_result, warn
from .replay_shared import Agent, AnyId, From, Id, Since, Until, reading, write_utf8

Grep = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Only rows with a request that held this text.")
]
File = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Only rows that held lines of this file.")
]
Body = Annotated[
    int | None, typer.Option(min=1, metavar="EVENT", help="Print the body of this request.")
]
Part = Annotated[
    Path | None,
    typer.Argument(metavar="[PATH]", help="A file, to see its lines that left, or a folder."),
]
AllSessions = Annotated[
    bool,
    typer.Option("--all-sessions", help="Search other folders' sessions too, as after a move."),
]
Html = Annotated[bool, typer.Option("--html", help="Print one page with a map of the files.")]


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
    with reading(dsn) as source:
        rows = [
            row for row in list(source.ledger(name, scope)) if scope.covers(row.at, [row.agent])
        ]
        if search:
            logs = {log.session: log for log in source.logs(name)}
            rows = search.among(rows, logs.__getitem__)
        rows = newest_first(rows)
        whole = {name, since, until, agent, dsn, search} == {None} and not source.damage.problems
        if csv:
            write_utf8(ledger_csv(rows))
        else:
            print_result(rows, partial(ledger_text, whole=whole), json=json)
        sys.stdout.flush()
        for caveat in search.caveats if search else ():
            warn(caveat)


def report(since: Since = None, until: Until = None, agent: Agent = None, dsn: From = None) -> None:
    """Print one HTML page of what left in a period, by person, repository, day and more."""
    from ..tools.replay.ledger import newest_first
    from ..tools.replay.logs import scope_of
    from ..tools.replay.report import report_page

    scope = scope_of(since, agent, until)
    with reading(dsn) as source:
        rows = (row for row in source.ledger(None, scope) if scope.covers(row.at, [row.agent]))
        where = "this machine" if dsn is None else "the team's machines"
        write_utf8(
            report_page(newest_first(rows), source.stays(), scope, where, source.damage.problems)
        )


def sent(name: Id, body: Body = None, dsn: From = None, json: Json = False) -> None:
    """List the requests that left, or print their bodies exactly."""
    from ..tools.replay.sent import body_of, sent_in, sent_table

    if json and body:
        raise SaysoError("--body prints one body as it is. Leave out --json.")
    with reading(dsn) as source:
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


def exposure(
    path: Part = None, all_sessions: AllSessions = False, json: Json = False, html: Html = False
) -> None:
    """Show which lines of this folder's files have left, and where to."""
    from ..config import find_home
    from ..tools.replay.exposure.files import TextFiles
    from ..tools.replay.exposure.survey import survey
    from ..tools.replay.exposure.text import exposure_text, file_text

    if json and html:
        raise SaysoError("Give --json or --html, not both.")
    files = TextFiles(Path.cwd().resolve())
    part = files.searched_part(path) if path else ""
    with reading(None) as source:
        found = survey(find_home(), files, source.damage, part, everywhere=all_sessions)
        if json:
            print_json(found.files)
        elif html:
            from ..tools.replay.exposure.treemap import exposure_page

            write_utf8(exposure_page(found))
        else:
            lines = files.read(part) if part in files.line_counts else None
            print(exposure_text(found) if lines is None else file_text(found, lines))
        sys.stdout.flush()
        if found.unseen:
            warn(f"More may have left. The search could not see into {'; '.join(found.unseen)}.")
