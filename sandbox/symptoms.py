"""Telling from a failed command's output that the sandbox may be what stopped it."""

import re
from collections.abc import Iterator
from typing import Final

from ..core.tool_policy import Access

_NO_WRITING: Final = re.compile(r"read-only file system|EROFS", re.IGNORECASE)
_NO_NETWORK: Final = re.compile(
    r"Could not resolve host|failure in name resolution|Network is unreachable|EAI_AGAIN|dns error"
    r"|Name or service not known|ENETUNREACH|dial (tcp|udp).*(lookup|unreachable)",
    re.IGNORECASE,
)
MARK: Final = "[sayso's sandbox"


def causes(output: str, access: Access, *, has_network: bool, is_check: bool) -> Iterator[str]:
    if _NO_WRITING.search(output):
        if access == "read":
            yield f"{MARK} keeps the project read-only for a plan.]"
        elif ".git/" in output:
            yield f"{MARK} lets only a plain git command write to .git, and never to its config.]"
        else:
            yield f"{MARK} allows writes only to the project, /tmp and sandbox.writable.]"
    if not has_network and _NO_NETWORK.search(output):
        way = "sandbox.check_network gives the check one" if is_check else "Ask for it with network"
        yield f"{MARK} has no network. {way}.]"
