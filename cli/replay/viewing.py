"""Looking at sessions."""

from ..output import print_json
from .options import Id, Json, logs, report


def list_sessions(json: Json = False) -> None:
    """List the sessions, newest first."""
    from ...tools.replay.listing import listing_text, summarise
    from ...tools.replay.logs import Damage

    damage = Damage()
    found = damage.gather(logs(None), lambda log: [summarise(log)])
    summaries = sorted(found, key=lambda summary: summary.updated, reverse=True)
    print_json(summaries) if json else print(listing_text(summaries))
    report(damage)


def show(name: Id, json: Json = False) -> None:
    """Show a session as a timeline."""
    from ...store.jsonl import to_line
    from ...tools.replay.timeline import timeline

    [log] = logs(name)
    if json:
        print(f"[{','.join(map(to_line, log.rows()))}]")
        return
    for line in timeline(log.records()):
        print(line)
