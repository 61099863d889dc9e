"""What replay says of the latest session, in this process."""

from sayso.config import find_home
from sayso.store.reader import find_log, read_rows, record_of, verified
from sayso.tools.replay.audit import Audit
from sayso.tools.replay.ledger import ledger_rows
from sayso.tools.replay.sent import sent_in


class AuditedLog:
    """The latest log. It cannot be made if the log breaks a consent rule."""

    session = "last"

    def __init__(self):
        self._rows = list(verified(read_rows(find_log(find_home().sessions, "last"))))
        audit = Audit()
        for record in self.records():
            audit.check(record)
        audit.finish()
        self.ledger, self.sent = list(ledger_rows(self)), list(sent_in(self))

    def rows(self):
        return self._rows

    def records(self):
        return map(record_of, self._rows)
