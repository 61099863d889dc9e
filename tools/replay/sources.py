"""Where the replay commands read from: this machine's logs, or a team's archive."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from ...config.paths import Home
from .facts import Fact, facts
from .ledger import LedgerRow, ledger_rows
from .listing import Summary, summarise
from .logs import Damage, Log, select
from .progress import watched
from .scope import Scope


class Source(Protocol):
    """`name` picks one session, and None all. `scope` is a hint: more may come than it covers."""

    def logs(self, name: str | None) -> list[Log]: ...

    def summaries(self, damage: Damage) -> Iterable[Summary]: ...

    def ledger(self, name: str | None, scope: Scope, damage: Damage) -> Iterable[LedgerRow]: ...

    def facts(self, name: str | None, scope: Scope, damage: Damage) -> Iterable[Fact]: ...


@dataclass(frozen=True, slots=True)
class LocalSource(Source):
    home: Home

    def logs(self, name: str | None) -> list[Log]:
        return watched(select(self.home.sessions, name))

    def summaries(self, damage: Damage) -> Iterable[Summary]:
        return damage.gather(self.logs(None), lambda log: [summarise(log)])

    def ledger(self, name: str | None, scope: Scope, damage: Damage) -> Iterable[LedgerRow]:
        logs = self.logs(name)
        yield from damage.gather(logs, ledger_rows)
        for row in damage.gather(select(self.home.pushes, None), ledger_rows):
            if name is None or row.session == logs[0].session:
                yield row

    def facts(self, name: str | None, scope: Scope, damage: Damage) -> Iterable[Fact]:
        return damage.gather(self.logs(name), facts)
