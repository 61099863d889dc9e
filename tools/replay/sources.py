"""This machine's logs, as a source for the replay commands."""

from collections.abc import Iterable

from ...config.paths import Home
from .ledger import LedgerRow, ledger_rows
from .listing import Summary, summarise
from .logs import Damage, Log, select
from .progress import watched
from .scope import Scope
from .stats import Fact, facts


class LocalSource:
    """`name` picks one session, and None all. `scope` is a hint: more may come than it covers."""

    def __init__(self, home: Home) -> None:
        self._home, self.damage = home, Damage()

    def logs(self, name: str | None) -> list[Log]:
        return watched(select(self._home.sessions, name))

    def summaries(self) -> Iterable[Summary]:
        return self.damage.gather(self.logs(None), lambda log: [summarise(log)])

    def ledger(self, name: str | None, scope: Scope) -> Iterable[LedgerRow]:
        logs = self.logs(name)
        yield from self.damage.gather(logs, ledger_rows)
        for row in self.damage.gather(select(self._home.pushes, None), ledger_rows):
            if name is None or row.session == logs[0].session:
                yield row

    def facts(self, name: str | None, scope: Scope) -> Iterable[Fact]:
        return self.damage.gather(self.logs(name), facts)
