"""A workspace as a map: each file's area is its lines, and its colour the share that left."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from msgspec import Struct

from ....core.text import counted
from ..html import render
from . import text
from .survey import ExposedFile, WorkspaceExposure

_WIDTH, _HEIGHT = 1040, 640
_HEADER: Final = 17
_GAP: Final = 2
_CHAR_WIDTH: Final = 6.7
_MIN_AREA: Final = 60
"""Smaller entries of a folder are drawn as one, which bounds the size of the page."""
_MIN_FOLDER_AREA: Final = 500
_MAX_ROWS: Final = 1000
_SHADES: Final = (2, 10, 50, 100)
"""The percentages at which the next colour starts."""


class _Node(Struct):
    name: str
    path: str
    lines: int = 0
    sent: int = 0
    is_found: bool = False
    """Whether anything under it was found, if only in part or with doubt."""
    file: ExposedFile | None = None
    children: dict[str, "_Node"] = {}


class _Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class _Tile(NamedTuple):
    box: _Box
    shade: str
    label: str
    share: str
    title: str


def exposure_page(exposure: WorkspaceExposure) -> str:
    files = text.most_sent_first(exposure)
    return render(
        "exposure.html",
        exposure=exposure,
        files=files[:_MAX_ROWS],
        more_files=len(files[_MAX_ROWS:]),
        destinations=sorted({name for file in files for name in file.destinations}),
        tiles=list(_tiles_in(_tree(exposure), _Box(0, 0, _WIDTH, _HEIGHT))),
        size=(_WIDTH, _HEIGHT),
        shades=[*(f"under {bound}%" for bound in _SHADES), "all"],
        text=text,
    )


def _tree(exposure: WorkspaceExposure) -> _Node:
    root, found = _Node("", ""), {file.path: file for file in exposure.files}
    for path, lines in exposure.line_counts.items():
        nodes, file = [root], found.get(path)
        for name in path.replace("/", "/\0").split("\0"):
            parent = nodes[-1]
            nodes.append(parent.children.setdefault(name, _Node(name, parent.path + name)))
        nodes[-1].file = file
        for node in nodes:
            node.lines += lines
            node.sent += file.lines_sent if file else 0
            node.is_found |= file is not None
    return root


def _tiles_in(folder: _Node, box: _Box) -> Iterator[_Tile]:
    least = _MIN_AREA * folder.lines / (box.width * box.height)
    nodes = [node for node in folder.children.values() if node.lines]
    if len(small := [node for node in nodes if node.lines < least]) > 1:
        name = f"{len(small):,} smaller"
        rest = _Node(name, f"{folder.path} ({name} entries)".lstrip())
        rest.lines, rest.sent = sum(n.lines for n in small), sum(n.sent for n in small)
        rest.is_found = any(node.is_found for node in small)
        nodes = [rest, *(node for node in nodes if node.lines >= least)]
    nodes.sort(key=lambda node: (-node.lines, node.name))
    for node, own in zip(nodes, _squarified([node.lines for node in nodes], box), strict=True):
        yield from _tiles_of(node, own)


def _tiles_of(node: _Node, box: _Box) -> Iterator[_Tile]:
    while len(node.children) == 1:
        [child] = node.children.values()
        child.name, node = node.name + child.name, child
    x, y, width, height = box
    has_label = width > 5 * _CHAR_WIDTH and height > _HEADER
    label = _fitted(node.name, width) if has_label else ""
    if not node.children or width * height < _MIN_FOLDER_AREA or min(width, height) < 6 * _GAP:
        has_share = node.sent and height > 2 * _HEADER and width > 7 * _CHAR_WIDTH
        share = text.share_text(node.sent, node.lines) if has_share else ""
        yield _Tile(box, _shade(node), label, share, _title(node))
        return
    top = _HEADER if has_label and height > 2.5 * _HEADER else _GAP
    yield _Tile(box, "folder", label if top == _HEADER else "", "", _title(node))
    yield from _tiles_in(node, _Box(x + _GAP, y + top, width - 2 * _GAP, height - top - _GAP))


def _squarified(sizes: list[int], box: _Box) -> Iterator[_Box]:
    """Split a box by sizes, largest first, in rows that grow while their boxes get squarer."""
    x, y, width, height = box
    scale = width * height / (sum(sizes) or 1)
    areas, start = [size * scale for size in sizes], 0
    while start < len(areas):
        side, end = min(width, height), start + 1
        while end < len(areas) and (
            _worst_ratio(areas[start : end + 1], side) <= _worst_ratio(areas[start:end], side)
        ):
            end += 1
        depth, along = sum(areas[start:end]) / side, 0.0
        for length in (area / depth for area in areas[start:end]):
            is_column = width >= height
            yield (
                _Box(x, y + along, depth, length)
                if is_column
                else _Box(x + along, y, length, depth)
            )
            along += length
        if width >= height:
            x, width = x + depth, width - depth
        else:
            y, height = y + depth, height - depth
        start = end


def _worst_ratio(row: list[float], side: float) -> float:
    square = (sum(row) / side) ** 2
    return max(row[0] / square, square / row[-1])


def _shade(node: _Node) -> str:
    if not node.sent:
        return "doubt" if node.is_found else "none"
    return f"shade{1 + sum(100 * node.sent >= bound * node.lines for bound in _SHADES)}"


def _fitted(name: str, width: float) -> str:
    room = int((width - 8) / _CHAR_WIDTH)
    return name if len(name) <= room else f"{name[: room - 1]}…"


def _title(node: _Node) -> str:
    lines = counted(node.lines, "line")
    parts = [node.path, f"{node.sent:,} of {lines} sent" if node.sent else f"{lines}, none found"]
    if node.file:
        parts += text.besides_text(node.file), ", ".join(node.file.destinations)
    return "\n".join(filter(None, parts))
