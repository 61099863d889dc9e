"""What a failed request means, when it goes again, and what the person can do about it."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Final, Literal

import httpx2
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...patterns import regex
from .server import ModelServer, ResponseTooLargeError, Timeouts

MORE_ROOM: Final = "Shorten the task, or give the model a larger window."

_OVERFLOW: Final = regex(
    r"context[ _-](length|size|window|limit)|maximum context|(prompt|input) is too long"
    r"|maximum number of tokens",
    re.IGNORECASE,
)
_NO_TOOLS: Final = regex(
    r"(not|n't) support (tool|function)|no endpoints found that support tool"
    r"|(tools?|function calling)\b.{0,30}(not supported|unsupported|not enabled|requires --)",
    re.IGNORECASE,
)
_NEEDS_RESPONSES: Final = regex(r"v1/responses|responses api", re.IGNORECASE)
_SLIP: Final = regex(
    r"(error parsing|(failed|unable) to parse) (the )?(tool|function|input at pos|xml)"
    r"|tool[ _]call pars(ing|e) (failed|error)|tool_use_failed|failed to call a function"
    r"|malformed[ _](function|tool)[ _]call|invalid tool call arguments|xml syntax error",
    re.IGNORECASE,
)
_SPENT: Final = regex(
    r"insufficient[ _](quota|balance|credit|funds)|billing_(hard_limit|not_active)"
    r"|credit balance|(out of|all available) credits|budget(_| has been )exceeded"
    r"|exceeded_current_quota|spend(ing)?[ _]limit"
    # Gemini uses these words for a limit by the minute too, and then says when to retry.
    r"|exceeded your current quota(?!.*retry)",
    re.IGNORECASE | re.DOTALL,
)
_OVERLOADED: Final = regex(r"overload|(at|over) capacity|busy|high demand", re.IGNORECASE)
_STATED_WINDOW: Final = regex(r'(?:"n_ctx":\s*|maximum context length is |\d tokens > )(\d{1,9})')
_STATED_TOKENS: Final = regex(r'(?:"n_prompt_tokens":\s*|prompt is too long: )(\d{1,9})')
_STATED_PAUSE: Final = regex(r"try again in (\d{1,9}(?:\.\d+)?) ?s")
_STATUSES: Final = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
"""The status for each type or code of an error that comes inside a stream."""
_LOADING: Final = regex(r"\bloading\b", re.IGNORECASE)


class Trouble(Struct, frozen=True):
    """Why a request to a chat API failed."""

    kind: Literal[
        "no_connection",  # so not a byte was sent
        "outage",
        "loading",
        "rate_limited",
        "context",
        "no_tools",
        "slip",  # The server could not read the model's tool call.
        "runaway",
        "fatal",
    ]
    message: str
    retry_after: float = 0
    window: int | None = None
    tokens: int | None = None
    """The size of a request that overflowed, as the server counts it."""
    overloaded: bool = False
    status: int | None = None
    complaint: str = ""
    """A refusal of the request's fields, in lower case. It may hold secrets, and is never shown."""


class _Error(msgspec.Struct):
    message: str = ""
    code: int | str | None = None
    type: object = None

    @property
    def status(self) -> int:
        if isinstance(self.code, int):
            return self.code
        return _STATUSES.get(self.code or "") or _STATUSES.get(str(self.type), 500)


class _Body(msgspec.Struct):
    error: _Error | str | None = None
    message: str = ""
    code: int | str | None = None
    detail: str = ""


def tls_step(cause: str) -> str:
    """What the person can do if a connection failed over TLS, or "" for any other cause."""
    if "certificate" in cause.lower():
        return "Its certificate is not trusted. Renew it, or name its authority in SSL_CERT_FILE"
    if "[SSL" in cause:
        return "No secure connection could be made. See whether the server takes https"
    return ""


def _no_connection(server: ModelServer, cause: str) -> Trouble:
    step = "Start the server" if server.agent.on_loopback else "Check the network"
    step = tls_step(cause) or step
    return Trouble(
        "no_connection",
        f"Cannot connect to {server.host}: {server.quote(cause)}. {step}, or correct the url.",
    )


def loading(server: ModelServer) -> Trouble:
    return Trouble("loading", f"{server.host} is still loading its model. Try again once it has.")


def slip(server: ModelServer) -> Trouble:
    return Trouble("slip", f"{server.host} broke off the answer, at a call that it could not read.")


def cut_short(server: ModelServer, cause: str) -> Trouble:
    return Trouble(
        "outage",
        f"{server.host} stopped before its answer was complete: {server.quote(cause)}. "
        "See the server's log, and try again.",
    )


def not_chat(server: ModelServer, body: str) -> Trouble:
    return Trouble(
        "fatal",
        f"{server.host} did not answer like a chat API: {server.quote(body) or 'nothing'}. "
        "Check the agent's url, which usually ends in /v1.",
        status=200,
    )


def from_exception(server: ModelServer, error: httpx2.HTTPError) -> Trouble:
    cause = str(error) or type(error).__name__
    match error:
        case httpx2.ConnectError() | httpx2.ConnectTimeout() | httpx2.ProxyError():
            return _no_connection(server, cause)
        case ResponseTooLargeError():
            return not_chat(server, cause)
        case httpx2.TimeoutException():
            silence = f"{server.host} was silent for {server.timeouts.silence:g} seconds."
            return Trouble("fatal", f"{silence} See the server's log, and try again.")
        case _:
            return cut_short(server, cause)


def from_response(server: ModelServer, response: httpx2.Response) -> Trouble:
    if 300 <= response.status_code < 400:
        target = re.sub(r"(?<=//)[^/]*@|[?#].*", "", response.headers.get("location", "nowhere"))
        return Trouble(
            "fatal",
            f"{server.host} redirects to {server.quote(target)}, and sayso follows no redirect. "
            "If you trust that address, make it the agent's url.",
            status=response.status_code,
        )
    problem = from_error(server, response.text, response.status_code)
    return replace(problem, retry_after=pause_asked(response.headers) or problem.retry_after)


def from_error(server: ModelServer, body: str, status: int | None = None) -> Trouble:
    """Classify an error's body. One inside a stream has no status, except perhaps in the body."""
    error = _parse(body)
    status = status or error.status
    said = f"{server.host} answered {status}: {server.quote(error.message) or 'no reason given'}."
    return replace(
        _classify(server, body, status, said),
        overloaded=status == 529 or bool(_OVERLOADED.search(body)),
        status=status,
        complaint=body.lower() if status in (400, 422) else "",
    )


def _classify(server: ModelServer, body: str, status: int, said: str) -> Trouble:
    if _SLIP.search(body):  # First, since it quotes the model, which may have written anything.
        return Trouble("slip", said)
    if status == 402 or _SPENT.search(body):
        return Trouble("fatal", f"{said} Add credit to the account, or raise its limit.")
    if status == 429:
        pause = _STATED_PAUSE.search(body)
        return Trouble("rate_limited", f"{said} Try again later.", float(pause[1]) if pause else 0)
    if status == 413 or _OVERFLOW.search(body):
        window, tokens = _number(_STATED_WINDOW, body), _number(_STATED_TOKENS, body)
        return Trouble("context", f"{said} {MORE_ROOM}", window=window, tokens=tokens)
    if server.agent.protocol == "chat" and status < 500 and _NEEDS_RESPONSES.search(body):
        return Trouble("fatal", f'{said} Set api = "responses" for the agent.')
    if _NO_TOOLS.search(body):
        step = 'Choose a model that can call tools, or set the agent\'s tool_calls to "text".'
        return Trouble("no_tools", f"{said} {step}")
    if status == 503 and _LOADING.search(body):
        return Trouble("loading", f"{said} Try again once the model has loaded.")
    if status >= 500:
        return Trouble("outage", f"{said} See the server's log, and try again.")
    return Trouble("fatal", f"{said} {_next_step(server, status, body)}")


def _number(pattern: re.Pattern[str], body: str) -> int | None:
    found = pattern.search(body)
    return int(found[1]) if found else None


def _next_step(server: ModelServer, status: int, body: str) -> str:
    variable = server.agent.api_key_env
    if status in (401, 403):
        if not variable:
            return "Set the agent's api_key_env to the name of a variable that holds the key."
        return f"Check the key in {variable}." if server.key else f"Set {variable} to your key."
    if status == 404:
        agent = server.agent
        speaks = "" if agent.protocol == "chat" else f' and speaks api = "{agent.protocol}"'
        return f"Check that the server has {agent.model}{speaks}, and that the url ends in /v1."
    if "tool" in body.lower():
        return "Choose a model that can call tools."
    return "Check the agent's model and url."


def _parse(body: str) -> _Error:
    try:
        found = msgspec.json.decode(body, type=_Body)
    except ValueError:
        return _Error(body)
    if isinstance(found.error, _Error):
        return replace(found.error, message=found.error.message or body)
    return _Error(found.error or found.message or found.detail or body, found.code)


class RetryPauses:
    """The pauses before the retries of one request."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._taken = 0

    def next(self, *, asked: float, patient: bool) -> float | None:
        """The next pause, or None to give up: retries are used up, or the server asks too long."""
        schedule = self._timeouts.overload if patient else self._timeouts.backoff
        if self._taken >= len(schedule) or asked > self._timeouts.retry_after:
            return None
        self._taken += 1
        return max(asked, schedule[self._taken - 1])


def pause_asked(headers: httpx2.Headers) -> float:
    """The seconds that Retry-After asks for. A date is held against the server's own clock."""
    given = headers.get("retry-after", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", given):
        return float(given)
    now = _date(headers.get("date", "")) or datetime.now(UTC)
    return max(0, ((_date(given) or now) - now).total_seconds())


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date.replace(tzinfo=date.tzinfo or UTC)
