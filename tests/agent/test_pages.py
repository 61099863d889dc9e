import pytest

from sayso.agent.pages import Download, PageError, WebUrl, page_text, part_of


def text_of(body, media_type="text/html", charset=None):
    return page_text(Download("https://a.example/docs/", 200, media_type, charset, body))


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("a.example/x", "https://a.example/x"),
        ("a.example:8443/x#y", "https://a.example:8443/x"),
        (" http://bücher.example/é ", "http://xn--bcher-kva.example/%C3%A9"),
    ],
)
def test_a_url_is_put_as_it_is_sent(written, sent):
    assert WebUrl.of(written).text == sent


@pytest.mark.parametrize(
    "written",
    ["file:///x", "http://", "http://a.example@b.example", "http://*.example", "http://a/\r\nb"],
)
def test_any_other_url_is_refused(written):
    with pytest.raises(PageError):
        WebUrl.of(written)


def test_html_becomes_markdown_with_whole_links():
    html = b"""<html><head><title>T</title><style>p{}</style><body><nav>Menu</nav><h2>Use</h2>
    <script>run()</script><p>See <a href="../api">my_api</a>.<pre>if a:\n    b()</pre>"""
    assert text_of(html) == (
        "T\n\n## Use\n\nSee [my_api](https://a.example/api).\n\n```\nif a:\n    b()\n```"
    )


@pytest.mark.parametrize(
    ("body", "charset", "text"),
    [
        (b"caf\xe9", "latin-1", "café"),
        (b"<meta charset=latin-1>caf\xe9", None, "café"),
        ("café".encode("utf-16"), None, "café"),
        ("café".encode("utf-8-sig"), "zlib", "café"),
        (b"a\x1b[2J", None, "a\\x1b[2J"),
        (b"<div>" * 1500 + b"deep", None, "deep"),
    ],
    ids=range(6),
)
def test_any_page_becomes_plain_text(body, charset, text):
    assert text_of(body, charset=charset) == text


def test_binary_is_refused_whatever_it_is_called():
    with pytest.raises(PageError, match="binary"):
        text_of(b"PK\3\4\0\0", "text/plain")


def test_the_next_part_starts_where_the_last_ended():
    first, note = part_of("é" * 500, 0, 601).split("\n")
    assert (first, note) == ("é" * 200, "[300 more characters. Fetch again with offset=200.]")
