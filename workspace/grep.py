"""The matching half of a search, run as a program of its own.

A regular expression can backtrack for ever, and `re` holds the interpreter's lock while it does.
Only a process can be stopped then. This one reads `[pattern, paths, limit, seconds]` as JSON,
prints one `[path, line number, line]` for each match, and ends itself when its time is up.
"""

import json
import re
import signal
import sys
from collections.abc import Iterator
from itertools import islice

_WIDTH = 200


def _matches(pattern: re.Pattern[str], path: str) -> Iterator[tuple[str, int, str]]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:  # noqa: PTH123
            if "\0" in file.read(8192):
                return
            file.seek(0)
            for number, line in enumerate(file, 1):
                if found := pattern.search(line.removesuffix("\n")):
                    start = max(0, found.start() - _WIDTH // 2) if len(line) > _WIDTH else 0
                    yield path, number, line[start : start + _WIDTH].removesuffix("\n")
    except OSError:
        return


def _main() -> None:
    text, paths, limit, seconds = json.load(sys.stdin)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    pattern = re.compile(text)
    for match in islice((match for path in paths for match in _matches(pattern, path)), limit):
        print(json.dumps(match), flush=True)


if __name__ == "__main__":
    _main()
