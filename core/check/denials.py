"""What the sandbox was seen to deny a command, in words, and whether that is why it failed.

That a denial happened is observed. That it mattered cannot be: programs try things and go on. So a
denial counts as the cause only if the failure itself speaks of it, and a warning does not.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Final, assert_never

from ...events import Denied
from ...patterns import regex

_READ_ONLY: Final = r"read-only file system|EROFS"
_REFUSED: Final = r"refused|could not connect|couldn't connect|failed to connect|no response"
_NO_NETWORK: Final = (
    r"resolve host|name resolution|network is unreachable|EAI_AGAIN|ENETUNREACH|ENOTFOUND"
    r"|dns error|name or service not known|dial (tcp|udp)|UnknownHost|unknown host"
)
_RAISED: Final = regex(
    r"\W*(E +|npm |Caused by: )?([\w.]*(Error|Exception)\b|(?i:error|fatal|panic)\b|ERR_)"
)
_CAPTURED: Final = regex(r"(?m)^-+ Captured .*\n(?:(?![_=]{3}).*\n)*")
"""What a test printed on its way, as pytest shows it."""
_MOST_TOLD: Final = 4


def causes(denials: Sequence[Denied], output: str) -> list[Denied]:
    """The denials that a failed command's output gives as the reason."""
    lines = [line[:1_000] for line in _CAPTURED.sub("", output).splitlines() if line.strip()]
    # A tool that fails with a sentence of its own, and no word such as "error", ends with it.
    start = max((n for n, line in enumerate(lines) if _RAISED.match(line)), default=0)
    telling = [line for n, line in enumerate(lines) if n >= start or _RAISED.match(line)]
    failure = "\n".join(line for line in telling if "warn" not in line.lower())
    found = [each for each in denials if _speaks_of(failure, each)]
    named = [each for each in found if each.name in failure]
    if found or lines:
        return named or found
    return [each for each in denials if each.kind in ("port", "outside")]  # It failed in silence.


def worth_telling(denials: Sequence[Denied], output: str, *, has_failed: bool) -> list[Denied]:
    """The denials to name. A program that succeeded without a word of one did not need it."""
    found = causes(denials, output) if has_failed else []
    found += (each for each in denials if each.kind == "port" or _is_named(output, each))
    outside = {each.folder: each for each in denials[::-1] if each.kind == "outside"}
    found += outside.values() if has_failed and not found else ()
    return [*dict.fromkeys(found)][:_MOST_TOLD]


def _is_named(output: str, denied: Denied) -> bool:
    return _speaks_of(output, denied) and (denied.kind == "network" or denied.name in output)


def _speaks_of(text: str, denied: Denied) -> bool:
    match denied.kind:
        case "port":
            signs = rf"{_REFUSED}|\b{denied.target}\b"
        case "network":
            signs = _NO_NETWORK
        case "private":
            signs = (
                rf"(permission denied|EACCES).*{(name := re.escape(denied.name))}|{name}.*denied"
            )
        case "socket":
            signs = re.escape(denied.name)
        case "outside" | "protected" | "git" | "plan":
            signs = rf"{_READ_ONLY}|{re.escape(denied.target)}"
        case _:
            assert_never(denied.kind)
    return re.search(signs, text, re.IGNORECASE) is not None


def what_was_denied(denied: Denied) -> str:
    match denied.kind:
        case "port":
            return f"a connection to localhost:{denied.target}, a port of this machine"
        case "network":
            return f"a connection to {denied.target}, as it has no network"
        case "socket":
            return f"a connection to the socket {denied.target}"
        case "private":
            return f"a read of {denied.target}, as what has a way out gets no private file"
        case "outside":
            return f"a write to {denied.target}, which is outside the workspace"
        case "protected" | "git":
            return f"a write to {denied.target}, which is private or protected"
        case "plan":
            return f"a write to {denied.target}, as a plan changes nothing"
        case _:
            assert_never(denied.kind)


def notes_for_model(denials: Sequence[Denied], *, is_check: bool) -> Iterator[str]:
    ways = {
        "git": " The user can run it, with a ! before it.",
        "network": "" if is_check else " Ask for one with network.",
    }
    for each in denials:
        yield f"[sayso's sandbox denied {what_was_denied(each)}.{ways.get(each.kind, '')}]"


def why_it_cannot_pass(denied: Denied) -> str:
    """The message that stops a turn, with the setting that would let its check pass."""
    ways = {
        "port": f"Set ports = [{denied.target}] under [sandbox] in your config.",
        "network": "Set check_network = true under [sandbox] in your config.",
        "private": "Set check_network = false under [sandbox], and let it use no socket.",
        "outside": f"Add {denied.folder or denied.target} to writable under [sandbox].",
        "socket": "A socket can be a way out, so only a person can allow it. To use a port in its"
        " place, list that in ports under [sandbox].",
    }
    way = ways.get(denied.kind, "No setting allows that. Use a check that does not write there.")
    return f"The check cannot pass, since the sandbox denies it {what_was_denied(denied)}. {way}"
