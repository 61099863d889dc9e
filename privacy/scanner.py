"""Finding secrets by their look, with no network.

Kingfisher's rules know the credentials of some hundreds of services. They are tuned for alerts, so
they pass over a token that looks made up or has an odd length, a part of a key, and most passwords
in URLs. Here a miss costs more than a false alarm, so a few loose shapes come first.
A password has no shape, and is known by the name that it is assigned to.

Loading the rules takes most of a second, and compiling them several seconds once per install. That
is put off until a text holds a random-looking word which no shape accounts for.
"""

import re
import string
from collections.abc import Iterable, Iterator
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING, Final, NamedTuple

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

STAND_IN_PREFIX: Final = b"sayso_masked_"
STAND_IN: Final = STAND_IN_PREFIX + rb"[a-p]{16}"
KEY_LINE: Final = "a line of a key"

# Each starts with a literal, which `re` finds many times faster than a word's boundary.
_TOKENS: Final = (
    ("a GitHub token", rb"g(?:h[pousr]_[A-Za-z0-9]{30,}|ithub_pat_\w{40,})"),
    ("an AWS key", rb"A[KS]IA[0-9A-Z]{16}\b"),
    ("an API key", rb"sk-(?:(?<![^\W_]...)|(?<=\\n...))[\w-]{20,}"),
    ("an API key", rb"[sr]k_(?:live|test)_\w{16,}"),
    ("an API key", rb"AIza[\w-]{35}"),
    ("an access token", rb"xox[abprs]-[\w-]{10,}|glpat-[\w-]{20,}|pypi-AgE[\w-]{40,}"),
    ("an access token", rb"_(?:(?<=hf_)|(?<=npm_))([A-Za-z0-9]{30,})"),
    ("an access token", rb":(?<=\d{8}:)(AA[\w-]{33})"),
)
_USER_AND_PASSWORD: Final = (
    rb"""://([\w\x80-\xff.%+-]{0,100}:(?!\d*["'`])([^\s\0/:{}$<>]{3,200}))(?=@[\w\x80-\xff\[])"""
)
_CREDENTIALS: Final = (
    ("an AWS key", rb"""_(?i:secret_access_key)["' ]*[=:]["' ]*([\w/+]{40})"""),
    ("a web token", rb"eyJ(?<![\w-]...)[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}"),
    ("a password in a URL", _USER_AND_PASSWORD),
    (
        "a password in a URL",
        rb"://[\w.%+@-]{0,100}:(?!\d+[?#,\"'])(\w[\w.%+!*~=:$-]{2,200})@[\w\[]",
    ),
    ("a token in a URL", rb"://([\w.%+=~-]{16,500}):?@[\w\[]"),
    (
        "a token in a URL",
        rb"[?&](?:amp;)?(?i:[\w.-]{0,30}(?:token|key|secret|pass(?:word|wd)?|pwd|sig|signature"
        rb"|auth|credential))=([\w%+/~-][\w.%+/=~-]{5,})",
    ),
)
_KEY_BLOCK: Final = (
    rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
    rb"((?s:.){0,20000}?(?=-----END [A-Z ]*-----)|[\w+/=\s\\]*)"
)
# A key is found line by line, so that the line ends, quotes and escapes around it stay.
_IN_KEY_BLOCK: Final = rb"""(?m)\\[nr]|([\w+/=]{16,}|\w[\w+/=]*+(?=\\[nr]|["',;\s]*$))|[\w+/=]+"""
# A page of a file, or a search, can show a key's body without the line that begins it.
_LONE_KEY_LINE: Final = (
    rb"(?m)(?<![\w+/=-])(?=\S{0,69}[a-z])(?=\S{0,69}[A-Z])(?=\S{0,69}\d)"
    rb"[A-Za-z0-9+/]{64}(?:[A-Za-z0-9+/]{6})?(?=(?:\\n)?[\"',\r]*$)"
)
_QUOTED: Final = (
    rb"""["']?\]?(?:: ?&?\w+)?[ \t]*+(?:=>|[:=]=*+)[ \t]*+[bru]?"""
    rb"""(?P<quote>["'])(?P<value>(?:\\[!-~]|(?!(?P=quote))[^\s\0\\]){8,200}+)(?P=quote)"""
)
_BARE: Final = (
    rb"[ \t]*+[:=][ \t]*+(?=\S{0,200}(?:\d[a-z]+\d|[!@#%^/-]))"
    rb"(?P<value>[\w!@#$%^&*+/=~-]{8,200}+)(?=[ \t]*+(?m:\r?$)|[ \t]++#)"
)
_ASSIGNMENTS: Final = {
    b"pass": (rb"(?:word|wd|phrase|(?<=_pass))" + _QUOTED, rb"(?:word|wd)" + _BARE),
    b"secret": (rb"(?:[_-]?key)?" + _QUOTED, _BARE),
    b"pwd": (_QUOTED,),
    b"token": (_QUOTED,),
    b"api": (rb"[_-]?key" + _QUOTED,),
    b"access": (rb"[_-]?key" + _QUOTED,),
}
"""What follows each word, in lower case, where a password is assigned. A bare one may be code."""
_NOT_A_LITERAL: Final = (
    rb"[{<\[].*[}>\]]$|[+.].*[+.]$|[,;)/]|\$[A-Z\d_]+$|.*(?:[$#{]\{|[$%]\(|://|a-z.*\])"
)
"""A template, a variable, a path, a URL, a regular expression, or the code between two strings."""
_FILLER: Final = (
    rb"pass(?:w[o0]?r?d)?|secret|token|key|test|example|sample|dummy|fake|mock|changeme|your"
    rb"|0?123\d*|abc[a-z]*|(.)\1{2,}|[\W_]"
)
"""What made-up passwords consist of."""
_WITHOUT_SYNTAX: Final = rb"""[^\s\0"'`\\<>{},;]{8,}"""

_ALPHANUMERIC: Final = (string.ascii_letters + string.digits).encode()
_WORDS: Final = bytes(ord("w" if byte in _ALPHANUMERIC else " ") for byte in range(256))
_BASE64: Final = bytes(ord("w" if byte in _ALPHANUMERIC + b"+/" else " ") for byte in range(256))
_LOADING: Final = Lock()

_compiled = cache(re.compile)


class FoundSecret(NamedTuple):
    start: int
    end: int
    kind: str
    is_certain: bool = False
    """Whether the secret is a service's token, and too random to be a placeholder."""


def scan(data: bytes) -> list[FoundSecret]:
    """The secrets in some bytes. They can overlap, and none holds a line end or a NUL."""
    found = [*_by_shape(data)]
    if _has_random_word(data, found):
        found += _by_rules(data)
    found += _by_name(data)  # Only now, or the rules would not get to name a token.
    return [each for each in found if not _is_masked(data[each.start : each.end])]


def holds_secret(text: str) -> bool:
    return bool(scan(text.encode(errors="surrogatepass")))


def _by_shape(data: bytes) -> Iterator[FoundSecret]:
    for kind, pattern in _TOKENS + _CREDENTIALS:
        if _compiled(pattern).search(data):  # Nearly always None, and then the cheapest way.
            is_token = (kind, pattern) in _TOKENS
            for start, end in _spans(pattern, data):
                yield FoundSecret(start, end, kind, is_token and _is_random(data[start:end]))
    for block in _spans(_KEY_BLOCK, data):
        for line in _compiled(_IN_KEY_BLOCK).finditer(data, *block):
            if line[1]:
                yield FoundSecret(line.start(), line.end(), "a private key")
    if b"w" * 64 in data.translate(_BASE64):
        for start, end in _spans(_LONE_KEY_LINE, data):
            yield FoundSecret(start, end, KEY_LINE)


def _by_name(data: bytes) -> Iterator[FoundSecret]:
    """The literals that are assigned to a name such as `password`, if they look real."""
    lower = data.lower()
    patterns = (word + end for word, ends in _ASSIGNMENTS.items() if word in lower for end in ends)
    for at in (at for pattern in patterns for at in _compiled(pattern).finditer(lower)):
        value, (start, end) = at["value"], at.span("value")
        is_mixed = re.search(rb"[a-z][^a-z]*[\d!@#%^&*]|\d.*[a-z]", value)
        is_made_up = len(_compiled(_FILLER).sub(b"", value)) < 5
        if is_mixed and not (is_made_up or _compiled(_NOT_A_LITERAL).match(data[start:end])):
            yield FoundSecret(start, end, "a password")


def _spans(pattern: bytes, data: bytes) -> list[tuple[int, int]]:
    """The spans of a pattern's groups, or of its whole matches if it has no groups."""
    return [span for at in _compiled(pattern).finditer(data) for span in at.regs[1:] or at.regs]


def _has_random_word(data: bytes, known: Iterable[FoundSecret]) -> bool:
    """Whether, outside what is `known`, a word is very long, or long and not of letters alone."""
    words = bytearray(data.translate(_WORDS))
    for start, end, *_ in known:
        words[start:end] = b" " * (end - start)
    runs = (data[at.start() : at.end()] for at in _compiled(b"w" * 12 + b"w*").finditer(words))
    return any(len(run) >= 20 or not run.isalpha() for run in runs)


def _by_rules(data: bytes) -> Iterator[FoundSecret]:
    with _LOADING:
        scanner = _scanner()
    for found in scanner.scan(data):
        secret, rule = found.secret.encode(), found.rule_id.rpartition(".")[2]
        # Rules that are not visible find what goes with a token: mostly a host or an account.
        is_wanted = found.visible or "secret" in rule
        # The shapes have cut a key or a URL more finely.
        if is_wanted and not (_spans(_KEY_BLOCK, secret) or _spans(_USER_AND_PASSWORD, secret)):
            is_sure = found.visible and found.confidence == "high" and "jwt" not in rule
            for part in _compiled(_WITHOUT_SYNTAX).findall(secret):
                is_certain = is_sure and part == secret and _is_random(part)
                # Its own offsets are into the text as it decoded it.
                for at in re.finditer(re.escape(part), data):
                    yield FoundSecret(*at.span(), f"a secret ({rule})", is_certain)


@cache
def _scanner() -> "Scanner":
    """Kingfisher's scanner. It stays offline: only a `Validator` or a `Revoker` would not."""
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules(confidence="low"), base64=False)


def _is_random(value: bytes) -> bool:
    has_long_word = b"w" * 16 in value.translate(_WORDS)
    return has_long_word and len(set(value)) >= 14 and b"example" not in value.lower()


def _is_masked(value: bytes) -> bool:
    rest, stand_ins = _compiled(STAND_IN).subn(b"", value)
    return stand_ins > 0 and not rest.strip(b":.")
