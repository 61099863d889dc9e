"""This machine's logs, as a source for the replay commands."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from ...config.paths import Home
from ...store.index import indexed
from .ledger import LedgerRow, ledger_rows
from .listing import Summary, summarise
from .logs import Damage, Log, open_log, select, watched
from .scope import Scope
from .stats import Fact, facts

_T = TypeVar("_T")


class LocalSource:
    """This machine's logs. `name` picks one, and None all. More may come than `scope` covers."""

    def __init__(self, home: Home) -> None:
        self._home, self.damage = home, Damage()

    def logs(self, name: str | None) -> list[Log]:
        return watched(select(self._home.sessions, name))

    def summaries(self) -> Iterable[Summary]:
        return self._of_all(
            "summaries", self._home.sessions, list[Summary], lambda log: [summarise(log)]
        )

    def ledger(self, name: str | None, scope: Scope) -> Iterable[LedgerRow]:
        pushes = self._of_all("pushes", self._home.pushes, list[LedgerRow], ledger_rows)
        if name is None:
            rows = self._of_all("ledger", self._home.sessions, list[LedgerRow], ledger_rows)
            return [*rows, *pushes]
        logs = self.logs(name)
        own = (row for row in pushes if row.session == logs[0].session)
        return [*self.damage.gather(logs, ledger_rows), *own]

    def facts(self, name: str | None, scope: Scope) -> Iterable[Fact]:
        return self.damage.gather(self.logs(name), facts)

    def _of_all(
        self, kind: str, folder: Path, shape: type[list[_T]], read: Callable[[Log], Iterable[_T]]
    ) -> Iterator[_T]:
        before_damage: list[_T] = []

        def work_out(path: Path) -> list[_T] | None:
            known = len(self.damage.problems)
            found = list(self.damage.gather(watched([open_log(path)]), read))
            if len(self.damage.problems) == known:
                return found
            before_damage.extend(found)
            return None

        for _, found in indexed(self._home.index, kind, folder, shape, work_out):
            yield from found or ()
        yield from before_damage
