"""Checking local logs against the archive's heads, which their author cannot rewrite."""

from collections.abc import Callable, Iterator

from ...archive.push import this_pusher
from ...config import Home
from ...core.text import counted
from ...events import SaysoError
from ...store.archive.connection import Archive
from ...store.archive.writer import read_heads
from .sources import LocalSource
from .verify import Verification, verify


def verify_against(
    home: Home, archive: Archive, name: str | None, tell: Callable[[str], None]
) -> Iterator[Verification]:
    heads, me = read_heads(archive), this_pusher(home)
    try:
        logs = LocalSource(home).logs(name)
    except SaysoError:
        if name not in heads:
            raise
        logs = []
    for log in logs:
        head = heads.pop(log.session, None)
        result = verify(log, head.head_hash if head else None)
        result.archived = head.head_seq if head else 0
        if head and not result.ok and result.bad_seq is None and result.events:
            what = "cut short" if result.events < head.head_seq else "rewritten"
            result.problem = (
                f"It was {what}: it has {result.events:,} events, and none is the archive's"
                f" event {head.head_seq:,}."
            )
        yield result
    elsewhere = [h for h in heads.values() if h.is_own and (h.machine, h.user, h.folder) != me]
    if elsewhere and name is None:
        places = ", ".join(sorted({head.machine for head in elsewhere}))
        tell(
            f"Not checked: {counted(len(elsewhere), 'session')} that this login pushed from another"
            f" data folder or machine ({places})."
        )
    for head in heads.values():
        is_mine = name is None and (head.machine, head.user, head.folder) == me
        if is_mine or head.session == name:
            problem = f"It was deleted: the archive has {head.head_seq:,} of its events."
            yield Verification(head.session, ok=False, problem=problem, archived=head.head_seq)
