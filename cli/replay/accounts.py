"""Adding up what was sent and spent."""

from ..output import print_json
from .options import AnyId, Json, logs, report


def ledger(name: AnyId = None, json: Json = False) -> None:
    """Show what left this machine, and who allowed it."""
    from ...tools.replay.ledger import ledger_rows, ledger_text, newest_first
    from ...tools.replay.logs import Damage

    damage = Damage()
    rows = newest_first(damage.gather(logs(name), ledger_rows))
    print_json(rows) if json else print(ledger_text(rows))
    report(damage)
