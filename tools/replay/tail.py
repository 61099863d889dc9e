"""Reading a log while it is being written."""

from collections.abc import Callable, Iterator
from pathlib import Path

from ...events.codec import Row
from ...store.chain import verified
from ...store.reader import read_rows


def follow(path: Path, wait: Callable[[], None]) -> Iterator[Row]:
    """Every row, old and new, as one verified chain. It ends only when `wait` raises."""

    def rows() -> Iterator[Row]:
        seq = 0
        while True:
            for row in read_rows(path, seq):
                yield row
                seq = row.seq
            if not seq:
                return
            wait()

    return verified(rows())
