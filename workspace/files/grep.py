"""The matching half of a search, run as a program of its own.

A regular expression can backtrack for ever, and `re` holds the interpreter's lock while it does.
Only a process can be stopped then. This one reads its job as JSON, prints one
`[path, line number, line]` for each match, and ends itself when its time is up.

The `regex` package takes four times as long line by line, and its time limit leaves out compiling,
where `(?:a{1000}){5000}` takes over a gigabyte. ripgrep's makers publish no wheel to depend on.
"""

import json
import re
import signal
import sys
from collections.abc import Iterator
from itertools import islice

_WIDTH = 200


def _matches(
    patterns: list[re.Pattern[str]], path: str, encoding: str
) -> Iterator[tuple[str, int, str]]:
    try:
        with open(path, encoding=encoding, errors="replace") as file:  # noqa: PTH123
            for number, whole in enumerate(file, 1):
                line = whole.removesuffix("\n")
                for pattern in patterns:
                    if found := pattern.search(line):
                        start = max(0, found.start() - _WIDTH // 2) if len(line) > _WIDTH else 0
                        yield path, number, line[start : start + _WIDTH]
                        break
    except OSError:
        return


def _main() -> None:
    sources, flags, files, limit, seconds = json.load(sys.stdin)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    patterns: list[re.Pattern[str]] = [re.compile(source, flags) for source in sources]
    for match in islice((match for file in files for match in _matches(patterns, *file)), limit):
        print(json.dumps(match), flush=True)


if __name__ == "__main__":
    _main()
