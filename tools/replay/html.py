"""A session as one page that loads nothing.

Every value passes through `_shown` and is then escaped. Should that ever fail, the page's content
security policy still lets only its own style and script run, by their hashes.
"""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import Final

import msgspec
from jinja2 import Environment, StrictUndefined

from ... import events as ev
from ...core import wording
from ...core.narration import narrate
from ...core.text import clip, counted, one_line, printable, size_text
from ...events.codec import tag_of
from . import search
from .diagrams import Race, races, tone_of, walk
from .document import MAX_TEXT_BYTES, Document
from .ledger_text import allowed_by, files_text, sent_text, total_text

_DIFF_LINES: Final = {"+++ ": "file", "--- ": "file", "@@": "hunk", "+": "added", "-": "removed"}


def render(template: str, **values: object) -> str:
    environment = Environment(
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["tag"] = tag_of
    style = _asset("page.css")
    usual = {"style": style, "style_hash": _hash(style), "counted": counted, "size_text": size_text}
    return environment.from_string(_asset(template)).render(usual | values)


def html_page(document: Document) -> str:
    races_in: defaultdict[int, list[Race]] = defaultdict(list)
    for race in races(document.records):
        races_in[race.opened.turn].append(race)
    script = _asset("page.js")
    return render(
        "page.html",
        document=document,
        races_in=races_in,
        types=sorted({tag_of(record.event) for record in document.records}),
        script=script,
        script_hash=_hash(script),
        allowed_by=allowed_by,
        files_text=files_text,
        diff_lines=_diff_lines,
        fields=_fields,
        narrate=narrate,
        one_line=one_line,
        question_title=wording.question_title,
        pieces=_pieces,
        search=search,
        sent_text=sent_text,
        total_text=total_text,
        tag_of=tag_of,
        tone_of=tone_of,
        walk=walk,
    )


def _shown(value: object) -> object:
    # Markup, a subclass of str, is what the template has already rendered.
    return printable(clip(value, MAX_TEXT_BYTES)) if type(value) is str else value


def _fields(event: ev.Event | ev.Unknown) -> Iterator[tuple[str, str]]:
    unknown = isinstance(event, ev.Unknown)
    for name, value in (event.fields if unknown else msgspec.structs.asdict(event)).items():
        if unknown or (value not in (None, "", ()) and not isinstance(value, bytes)):
            if not isinstance(value, str):
                value = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
            yield name, value


def _pieces(text: str) -> Iterator[str]:
    """Each is short enough not to be clipped, since a search must see all of a request."""
    step = MAX_TEXT_BYTES // 4
    return (text[at : at + step] for at in range(0, len(text), step))


def _diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    for line in clip(diff, MAX_TEXT_BYTES).replace("\r\n", "\n").removesuffix("\n").split("\n"):
        kinds = (kind for start, kind in _DIFF_LINES.items() if line.startswith(start))
        yield next(kinds, "context"), line


def _asset(name: str) -> str:
    return (Path(__file__).parent / "page" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"sha256-{b64encode(sha256(source.encode()).digest()).decode()}"
