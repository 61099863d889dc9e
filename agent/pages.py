"""Web pages: a model's URL in the form that is sent, and what comes back as text, in parts."""

import codecs
import re
from contextlib import suppress
from typing import Final, NamedTuple, Self
from urllib.parse import urljoin

from ..core.hosts import Address
from ..core.text import one_line, printable, size_text

MAX_PAGE_BYTES: Final = 3_000_000
_MAX_URL_CHARS: Final = 4_000
_NOTE_BYTES: Final = 200
_TEXT_TYPES: Final = (
    r"|text/.*|.*[/+](json|xml|yaml|toml|javascript)|application/(x-.*|octet-stream)"
)
"""The media types that can be text. Whether they are, the body shows."""
_NOT_CONTENT: Final = "script, style, noscript, template, svg, nav, footer, iframe"


class PageError(Exception):
    """Why a page cannot be had, in words for the model."""


class WebUrl(NamedTuple):
    text: str
    """The URL exactly as it is sent: in ASCII, and with no fragment."""
    address: Address

    @classmethod
    def of(cls, written: str, base: str = "") -> Self:
        """Read a model's URL, or with the `base` a redirect's."""
        import httpx2

        written = written.strip()
        has_scheme = re.match(r"[A-Za-z][\w+.-]*:(?!\d)", written)
        try:
            url = httpx2.URL(base).join(written if base or has_scheme else f"https://{written}")
            text = str(url.copy_with(fragment=None))
            address = Address.of(text)
        except (httpx2.InvalidURL, ValueError):
            raise PageError(f"{one_line(written, 200)} is not an http or https URL") from None
        if url.userinfo:
            raise PageError("a URL with a login in it is not fetched")
        if len(text) > _MAX_URL_CHARS:
            raise PageError(f"the URL is longer than {_MAX_URL_CHARS:,} characters")
        return cls(text, address)

    @property
    def host(self) -> str:
        return str(self.address)


class Download(NamedTuple):
    url: str
    """Where the body came from, after any redirect."""
    status: int
    media_type: str
    charset: str | None
    body: bytes
    """Longer than `MAX_PAGE_BYTES` if the rest was not read."""


def require_text(media_type: str) -> None:
    if not re.fullmatch(_TEXT_TYPES, media_type):
        raise PageError(f"it is {one_line(media_type, 80)}, and only text can be fetched")


def page_text(page: Download) -> str:
    body, charset = page.body[:MAX_PAGE_BYTES], _charset(page)
    text = body.decode(charset, errors="replace").removeprefix("\ufeff")
    if "\0" in text:
        raise PageError("it is binary, and only text can be fetched")
    if page.media_type in ("text/html", "application/xhtml+xml"):
        text = _markdown(text, page.url)
    cut = f"\n[Only its first {size_text(MAX_PAGE_BYTES)} were read.]" if body != page.body else ""
    return (printable(text).strip() or "[The page has no text. Scripts are not run.]") + cut


def part_of(text: str, offset: int, room: int) -> str:
    """As much of a page from `offset` on as fits in `room` bytes, and how to get the rest."""
    if offset >= len(text):
        raise PageError(f"the page has only {len(text):,} characters")
    part = text[offset:].encode()[: max(room - _NOTE_BYTES, _NOTE_BYTES)].decode(errors="ignore")
    if (end := offset + len(part)) == len(text):
        return part
    return f"{part}\n[{len(text) - end:,} more characters. Fetch again with offset={end}.]"


def _charset(page: Download) -> str:
    if page.body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    declared = re.search(rb"(?i)<meta[^>]+charset=[\"']?([\w-]+)", page.body[:2048])
    for name in filter(None, (page.charset, declared and declared[1].decode())):
        with suppress(LookupError, ValueError):
            b"a".decode(name, errors="replace")
            return name
    return "utf-8"


def _markdown(html: str, url: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(f"<div>{html}</div>", "html.parser")
    for element in soup.select(_NOT_CONTENT):
        element.extract()
    for link in soup.select("a[href]"):
        with suppress(ValueError):
            link["href"] = urljoin(url, str(link["href"]))
    converter = MarkdownConverter(
        heading_style="atx", strip=["img"], escape_underscores=False, escape_asterisks=False
    )
    try:
        return converter.convert_soup(soup)
    except RecursionError:
        return soup.get_text("\n", strip=True)
