"""What has left of a workspace, or of one file, in words and tables."""

from collections.abc import Iterator

from ....core.text import counted, printable
from ..tables import table
from .survey import ExposedFile, Ranges, WorkspaceExposure, numbers_in


def share_text(sent: int, lines: int) -> str:
    """A percentage that is rounded down, but never to nothing."""
    if sent in (0, lines):
        return "100%" if sent else "0%"
    return f"{tenths / 10}%" if (tenths := 1000 * sent // lines) else "<0.1%"


def ranges_text(ranges: Ranges) -> str:
    return ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def besides_text(file: ExposedFile) -> str:
    kinds = {"in part": file.in_part, "uncertain": file.uncertain}
    return ", ".join(f"{len(numbers_in(each)):,} {kind}" for kind, each in kinds.items() if each)


def total_text(exposure: WorkspaceExposure) -> str:
    searched = f"{counted(exposure.sessions, 'session')} searched"
    sent, lines = exposure.lines_sent, exposure.lines
    if not sent:
        whole = " whole" if exposure.files else ""
        doubt = ", but not everything could be searched" if exposure.unseen else ""
        return f"No{whole} line was found in what left{doubt} ({searched})."
    files = f"{sum(file.lines_sent > 0 for file in exposure.files):,}"
    return (
        f"{'At least ' if exposure.unseen else ''}{sent:,} of {counted(lines, 'line')} sent"
        f" ({share_text(sent, lines)}), from {files} of"
        f" {counted(len(exposure.line_counts), 'file')} ({searched})."
    )


def most_sent_first(exposure: WorkspaceExposure) -> list[ExposedFile]:
    return sorted(exposure.files, key=lambda file: (-file.lines_sent, file.path))


def exposure_text(exposure: WorkspaceExposure) -> str:
    cells = [
        (
            file.path,
            f"{file.lines_sent:,} of {file.lines:,}" if file.lines_sent else "",
            share_text(file.lines_sent, file.lines) if file.lines_sent else "",
            besides_text(file),
            ", ".join(file.destinations),
        )
        for file in most_sent_first(exposure)
    ]
    head = ("File", "Lines sent", "Share", "Besides", "Destinations")
    rows = [table(head, cells, optional=("Besides",))] if cells else []
    return "\n".join([*rows, total_text(exposure)])


def file_text(exposure: WorkspaceExposure, lines: list[str]) -> str:
    """The lines that left of an exposure's only file."""
    shown = [each for file in exposure.files for each in _file_lines(file, lines)]
    return printable("\n".join([*shown, total_text(exposure)]))


def _file_lines(file: ExposedFile, lines: list[str]) -> Iterator[str]:
    kinds = {" ": file.ranges, "~": file.in_part, "?": file.uncertain}
    marks = {number: mark for mark, ranges in kinds.items() for number in numbers_in(ranges)}
    for number, line in enumerate(lines, 1):
        if number in marks:
            yield f"{number:>6}{marks[number]} {line}".rstrip()
            yield from [] if number + 1 in marks else [""]
    for destination, ranges in sorted(file.ranges_by_destination.items()):
        yield f"To {destination}: {ranges_text(ranges)}"
    if file.in_part:
        yield "~ left only in part: cut short, or with a secret masked."
    if file.uncertain:
        yield "? left, but perhaps from another file that has the same text."
