"""What has left of one workspace, over all of its sessions. Nothing is kept between runs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Final, TypeAlias

from msgspec import Struct

from .... import events as ev
from ....config.paths import Home
from ....privacy import ignore
from ....store.reader import all_logs, read_rows_of, record_of
from ..logs import Damage, Log, open_log, select, watched
from .files import TextFiles, is_under
from .passages import PassageReader, SentPassage
from .runs import Finding, PassageMatcher, keys_in

Ranges: TypeAlias = list[tuple[int, int]]
_Pushes: TypeAlias = dict[str, dict[str, tuple[int, str]]]
"""By session and archive: how many events' content went, and when the last of it did."""

_BATCH_CHARS: Final = 10_000_000
"""How much new text is held at once. The files are read once for each such batch."""
_PLACING: Final = ("session_started", "session_resumed", "session_forked")
_LEAVING: Final = ("egress_started", "chat_sent")


class ExposedFile(Struct):
    path: str
    lines_sent: int
    """How many of the file's present lines left whole."""
    lines: int
    destinations: list[str]
    """Where lines went, whole or in part."""
    ranges: Ranges
    """The first and last number of each stretch of lines that left whole."""
    ranges_by_destination: dict[str, Ranges]
    """The same for each destination, with the lines that went there in part."""
    in_part: Ranges
    """Lines that left only cut short, or with a secret masked."""
    uncertain: Ranges
    """Lines whose text left, but perhaps from another file that has it too."""
    complete: bool
    """False if something could not be searched, so that more may have left."""


class WorkspaceExposure(Struct):
    root: Path
    files: list[ExposedFile]
    """The files of which anything was found."""
    line_counts: dict[str, int]
    """Of the text files that are not ignored, and of those in `files`."""
    sessions: int
    unseen: list[str]
    """What could not be searched."""

    @property
    def lines(self) -> int:
        return sum(self.line_counts.values())

    @property
    def lines_sent(self) -> int:
        return sum(file.lines_sent for file in self.files)


def survey(
    home: Home, files: TextFiles, damage: Damage, part: str = "", *, everywhere: bool = False
) -> WorkspaceExposure:
    """Search the sessions that worked in, above or below the files' root, or else all of them.

    The result is about `part`, a file or folder. All files are searched, as they vie for lines.
    """
    reader, pushes = PassageReader(), _pushes(home, damage)
    logs = watched(_logs(home, None if everywhere else files.root, pushes, reader.unseen, damage))

    def passages(log: Log) -> Iterator[SentPassage]:
        yield from reader.sent_by(log)
        for archive, (contents, until) in pushes.get(log.session, {}).items():
            yield from reader.pushed_of(log, archive, contents, until)

    found = defaultdict[str, dict[tuple[Finding, str], set[int]]](dict)
    for batch in _batches(damage.gather(logs, passages)):
        holders = files.holders({key for passage in batch for key in keys_in(passage, files)})
        for passage in batch:
            for path, number, finding in PassageMatcher(passage, files, holders).findings():
                found[path].setdefault((finding, passage.destination), set()).add(number)
    kinds = reader.unseen + files.unread + Counter({"damaged logs": len(damage.problems)})
    unseen = [f"{kind}: {number:,}" for kind, number in sorted(kinds.items())]
    shown = {path for path, _ in ignore.walk(files.root)} | {*found, part}
    counts = {
        path: count
        for path, count in files.line_counts.items()
        if path in shown and is_under(path, part)
    }
    rows = [_row(path, files, found[path], complete=not unseen) for path in counts if path in found]
    return WorkspaceExposure(files.root, rows, counts, len(logs), unseen)


def numbers_in(ranges: Ranges) -> set[int]:
    return {number for first, last in ranges for number in range(first, last + 1)}


def _pushes(home: Home, damage: Damage) -> _Pushes:
    pushes: _Pushes = defaultdict(dict)
    for record in damage.gather(select(home.pushes, None), Log.records):
        if isinstance(push := record.event, ev.ArchivePushed) and push.contents:
            contents, until = pushes[push.session].get(push.destination, (0, ""))
            pushes[push.session][push.destination] = contents + push.contents, max(until, record.at)
    return pushes


def _logs(
    home: Home, root: Path | None, pushed: Collection[str], unseen: Counter[str], damage: Damage
) -> list[Log]:
    """The logs to search. One that no longer says where it worked may be this workspace's."""

    def if_relevant(log: Log) -> Iterator[Log]:
        records = list(map(record_of, read_rows_of(paths[log.session], _PLACING)))
        folders = [
            Path(folder) for record in records for folder in _folders(record.event) if folder
        ]
        is_forgotten = any(record.erased for record in records)
        if is_forgotten and (log.session in pushed or read_rows_of(paths[log.session], _LEAVING)):
            unseen["forgotten sessions that sent something, from here or elsewhere"] += 1
        is_near = (not root or root.is_relative_to(f) or f.is_relative_to(root) for f in folders)
        if any(is_near) or not (folders or is_forgotten):
            yield log

    paths = {path.stem: path for path in all_logs(home.sessions)}
    unseen["pushed logs that are gone"] += sum(session not in paths for session in pushed)
    return list(damage.gather(map(open_log, paths.values()), if_relevant))


def _folders(event: ev.Event | ev.Unknown) -> tuple[str, ...]:
    if isinstance(event, ev.SessionStarted | ev.SessionResumed):
        return (event.workspace,)
    return event.workspaces if isinstance(event, ev.SessionForked) else ()


def _batches(passages: Iterable[SentPassage]) -> Iterator[list[SentPassage]]:
    """At least one, as the files' lines are counted while a batch is looked up."""
    batch, size = list[SentPassage](), 0
    for passage in passages:
        if size > _BATCH_CHARS:
            yield batch
            batch, size = [], 0
        batch.append(passage)
        size += len(passage.text)
    yield batch


def _row(
    path: str, files: TextFiles, found: dict[tuple[Finding, str], set[int]], *, complete: bool
) -> ExposedFile:
    by_finding, by_destination = defaultdict[Finding, set[int]](set), dict[str, set[int]]()
    for (finding, destination), numbers in found.items():
        by_finding[finding] |= numbers
        if finding != "uncertain":
            by_destination.setdefault(destination, set()).update(numbers)
    whole, part = by_finding["whole"], by_finding["part"]
    return ExposedFile(
        path=path,
        lines_sent=len(whole),
        lines=files.line_counts[path],
        destinations=sorted(by_destination),
        ranges=_ranges(whole),
        ranges_by_destination={name: _ranges(lines) for name, lines in by_destination.items()},
        in_part=_ranges(part - whole),
        uncertain=_ranges(by_finding["uncertain"] - whole - part),
        complete=complete,
    )


def _ranges(numbers: set[int]) -> Ranges:
    groups = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    stretches = ([number for _, number in group] for _, group in groups)
    return [(stretch[0], stretch[-1]) for stretch in stretches]
