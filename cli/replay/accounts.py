"""Adding up what was sent and spent."""

from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from ..output import print_result
from .options import AnyId, From, Json, report, source

if TYPE_CHECKING:
    from ...tools.replay.scope import Scope

_SINCE_HELP = "From an ISO date or time (UTC unless it has an offset), or an age: 7d, 12h, 30m."
Since = Annotated[str | None, typer.Option(metavar="WHEN", help=_SINCE_HELP)]
Agent = Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent.")]


def ledger(
    name: AnyId = None,
    since: Since = None,
    agent: Agent = None,
    dsn: From = None,
    json: Json = False,
) -> None:
    """Show what left this machine, and who allowed it."""
    from ...tools.replay.ledger import ledger_text, newest_first
    from ...tools.replay.logs import Damage

    scope, damage = _scope(since, agent), Damage()
    with source(dsn) as reader:
        found = reader.ledger(name, scope, damage)
        rows = newest_first(row for row in found if scope.covers(row.at, [row.agent]))
    whole = all(each is None for each in (name, since, agent, dsn)) and not damage.problems
    print_result(rows, partial(ledger_text, whole=whole), json=json)
    report(damage)


def stats(
    name: AnyId = None,
    since: Since = None,
    agent: Agent = None,
    dsn: From = None,
    json: Json = False,
) -> None:
    """Add up outcomes, declines, bytes, tokens and reported cost."""
    from ...tools.replay.logs import Damage
    from ...tools.replay.stats import aggregate, stats_text

    scope, damage = _scope(since, agent), Damage()
    with source(dsn) as reader:
        found = aggregate(reader.facts(name, scope, damage), scope)
    print_result(found, stats_text, json=json)
    report(damage)


def _scope(since: str | None, agent: str | None) -> "Scope":
    from ...tools.replay.scope import Scope, parse_since

    return Scope(None if since is None else parse_since(since, datetime.now(UTC)), agent)
