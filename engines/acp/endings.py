"""What an agent's stop reason or error means for the attempt.

The protocol has a code for a missing login, and none for any other trouble with a model's API.
Those are told by the words that providers use, and an error in other words is a plain failure.
"""

import json
import re
from typing import Final, assert_never

from ...core.endings import Declined, Done, Ending, Failed
from ...core.text import one_line
from ...wire.acp import AuthMethod, StopReason
from ...wire.errors import Code, RpcError

_LOGIN: Final = re.compile(r"\b401\b|unauthori[sz]ed|authenticat|api.?key|providerauth")
_RATE: Final = re.compile(r"\b429\b|rate.?limit|too many requests|quota|usage limit")
_CONTEXT: Final = re.compile(r"context.?(overflow|length|window|limit)|prompt is too long")
_DOWN: Final = re.compile(
    r"\b5(0[0234]|29)\b|server (had an )?error|overloaded|unavailable|bad gateway"
    r"|(cannot|unable to) connect|connection (refused|error)|econnrefused|enotfound"
)


def of_stop(title: str, reason: StopReason) -> Ending:
    match reason:
        case "end_turn":
            return Done()
        case "max_tokens":
            return Declined("context", f"{title} reached its limit of tokens.")
        case "max_turn_requests":
            return Declined("stuck", f"{title} reached its limit of requests in one turn.")
        case "refusal":
            return Declined("gave_up", f"{title} refused to go on.")
        case "cancelled":
            return Declined("gave_up", f"{title} cancelled its own turn.")
        case _:
            assert_never(reason)


def of_error(title: str, error: RpcError, logins: tuple[AuthMethod, ...], worked: bool) -> Ending:
    details = "" if error.data is None else json.dumps(error.data)
    said = one_line(f"{str(error).removeprefix('Internal error: ')} {details}".strip(), 1_000)
    words = said.lower()
    if _RATE.search(words):
        return Declined("rate_limited", said)
    if _CONTEXT.search(words):
        return Declined("context", said)
    # Libraries use the code for any error of their own, so it yields to more telling words.
    if error.code == Code.AUTH_REQUIRED or _LOGIN.search(words):
        ways = "; ".join(login.description or login.name for login in logins)
        how = ways or f"Run {title} by itself and log in there"
        return Failed(f"{title} could not log in: {said}\nTo log in: {how}")
    return Failed(f"{title} failed: {said}", unreachable=not worked and bool(_DOWN.search(words)))
