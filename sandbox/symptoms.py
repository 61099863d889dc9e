"""Telling from a failed command's output that the sandbox may be what stopped it."""

import re
from collections.abc import Iterator
from typing import Final

from ..core.consent.tool_policy import Access
from ..patterns import regex

_NO_WRITING: Final = regex(r"read-only file system|EROFS", re.IGNORECASE)
_NO_NETWORK: Final = regex(
    r"Could not resolve host|failure in name resolution|Network is unreachable|EAI_AGAIN|dns error"
    r"|Name or service not known|ENETUNREACH|dial (tcp|udp).*(lookup|unreachable)",
    re.IGNORECASE,
)
_HIDDEN_FILE: Final = regex("can only add regular files|unsupported file type|Permission denied")
MARK: Final = "[sayso's sandbox"


def causes(output: str, access: Access, *, has_network: bool, is_check: bool) -> Iterator[str]:
    """A note for the model on each limit of the sandbox that a command's output points to."""
    if _NO_WRITING.search(output):
        if access == "read":
            yield f"{MARK} keeps the project read-only for a plan.]"
        elif ".git/" in output:
            yield f"{MARK} keeps this from .git. The user can run it, with a ! before it.]"
        else:
            yield f"{MARK} allows writes only to the project, /tmp and sandbox.writable.]"
    if access == "git" and _HIDDEN_FILE.search(output):
        yield f"{MARK} hides private files from git. Use git add FILE, then git commit.]"
    if not has_network and _NO_NETWORK.search(output):
        way = "sandbox.check_network gives the check one" if is_check else "Ask for it with network"
        yield f"{MARK} has no network. {way}.]"
