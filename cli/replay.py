"""`sayso replay`: the audit commands."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from .output import print_json

if TYPE_CHECKING:
    from ..tools.replay.logs import Damage, Log

app = typer.Typer(help="See what happened and why, offline.", rich_markup_mode=None)

_ID_HELP = "A session's id, a unique prefix of it, `last`, or the path of a log."
Id = Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP)]
AnyId = Annotated[str | None, typer.Argument(metavar="[ID]", help=f"{_ID_HELP} Default: all.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command("list")
def list_sessions(json: Json = False) -> None:
    """List the sessions, newest first."""
    from ..tools.replay.listing import listing_text, summarise
    from ..tools.replay.logs import Damage

    damage = Damage()
    found = damage.gather(_logs(None), lambda log: [summarise(log)])
    summaries = sorted(found, key=lambda summary: summary.updated, reverse=True)
    print_json(summaries) if json else print(listing_text(summaries))
    _report(damage)


@app.command()
def show(name: Id, json: Json = False) -> None:
    """Show a session as a timeline."""
    from ..store.jsonl import to_line
    from ..tools.replay.timeline import timeline

    [log] = _logs(name)
    if json:
        print(f"[{','.join(map(to_line, log.rows()))}]")
        return
    for line in timeline(log.records()):
        print(line)


@app.command()
def ledger(name: AnyId = None, json: Json = False) -> None:
    """Show what left this machine, and who allowed it."""
    from ..tools.replay.ledger import ledger_rows, ledger_text, newest_first
    from ..tools.replay.logs import Damage

    damage = Damage()
    rows = newest_first(damage.gather(_logs(name), ledger_rows))
    print_json(rows) if json else print(ledger_text(rows))
    _report(damage)


@app.command()
def verify(name: AnyId = None, json: Json = False) -> None:
    """Check that logs are as they were written. Exits 1 if one is not."""
    from ..tools.replay.verify import verify

    results = [verify(log) for log in _logs(name)]
    print_json(results) if json else print("\n".join(map(str, results)) or "There are no logs.")
    raise typer.Exit(0 if all(result.ok for result in results) else 1)


@app.command()
def export(
    name: Id, format: Annotated[Literal["jsonl"], typer.Option(help="The format.")] = "jsonl"
) -> None:
    """Print a session in a form for other tools."""
    from ..store.jsonl import to_line

    [log] = _logs(name)
    for row in log.rows():
        print(to_line(row))


def _logs(name: str | None) -> "list[Log]":
    from ..config.paths import find_home
    from ..tools.replay.logs import select

    return select(find_home().sessions, name)


def _report(damage: "Damage") -> None:
    from ..core.text import printable

    for problem in damage.problems:
        print(f"sayso: {printable(problem)}", file=sys.stderr)
    if damage.problems:
        raise typer.Exit(1)
