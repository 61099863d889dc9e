"""What a question looks like in the chat. A card is itself data that leaves the machine."""

from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from ...core.text import one_line, printable
from ...core.words.wording import VIA, question_facts, question_title
from ...events import PermissionRequest
from ...privacy import holds_secret

_MAX_MESSAGES: Final = 8
_PART_UNITS: Final = 3600
"""The text's share of a message's 4,096 UTF-16 units. The rest is for a heading and the result."""

_WITHHELD: Final = "Its text stays on your machine, so only No is offered here."
_TOO_LONG: Final = "Its text is too long for this chat, so only No is offered here."


class ChatCard(Struct, frozen=True):
    messages: tuple[str, ...]
    """The card's text, as one or more messages, of which the last has the buttons."""
    may_approve: bool
    whole: str = ""
    """The text before it was cut into several messages, if it may hold a secret."""

    def closed(self, index: int, result: str) -> str:
        return f"{self.messages[index]}\n\n{one_line(printable(result), 150)}"


def short_id(session: str) -> str:
    return session[:6]


def card_for(request: PermissionRequest, session: str, *, full: bool) -> ChatCard:
    # A model that has read a private file can have put any of it into a command or a reason.
    full = full and not (request.private_read or holds_secret(request.subject))
    if full and (messages := _messages(text := _text(request), session)):
        return ChatCard(messages, may_approve=True, whole=text if len(messages) > 1 else "")
    text = _text(_without_content(request))
    if request.leg is None:
        text = f"{text}\n\n{_TOO_LONG if full else _WITHHELD}"
    if messages := _messages(text, session):
        return ChatCard(messages, may_approve=request.leg is not None)
    return ChatCard(_messages(_TOO_LONG, session), may_approve=False)


def _without_content(request: PermissionRequest) -> PermissionRequest:
    """A request with no free text. Built up, so that a field added later stays off the card."""
    return PermissionRequest(
        request=request.request,
        kind=request.kind,
        agent=request.agent,
        leg=request.leg,
        destination=request.destination if request.leg else None,  # A model can choose a host.
        size=request.size,
        file_count=request.file_count,
        reads_workspace=request.reads_workspace,
        resumes=request.resumes,
        reads_private=request.reads_private,
        spent_usd=request.spent_usd,
        max_cost_usd=request.max_cost_usd,
        measured=request.measured,
        hosts=request.hosts if request.leg else (),
        on_copy=request.on_copy,
        view=request.view,
        once=request.once,
        sticks=request.sticks,
        private_read=("a private file",) if request.private_read else (),
        left_out_before=request.left_out_before,
        reason=VIA[request.leg.via] if request.leg else "",
    )


def _text(request: PermissionRequest) -> str:
    # A value's later lines are marked, so that none of them can pass for a fact of its own.
    facts = (
        f"{label}: {printable(value)}".replace("\n", "\n│ ")
        for label, value in question_facts(request)
    )
    return "\n".join([printable(question_title(request)), *facts])


def _messages(text: str, session: str) -> tuple[str, ...]:
    """A card's whole text as messages under headings, or none if that would take too many."""
    heading = f"Session {short_id(session)}"
    parts = list(split(text[: _MAX_MESSAGES * _PART_UNITS + 1]))
    if len(parts) > _MAX_MESSAGES:
        return ()
    if len(parts) == 1:
        return (f"{heading}\n{text}",)
    # Telegram trims a message's ends, and a lost space can change what a command does.
    return tuple(
        f"{heading}, part {number} of {len(parts)}\n{part}{'…' if number < len(parts) else ''}"
        for number, part in enumerate(parts, 1)
    )


def split(text: str) -> Iterator[str]:
    while text:
        # A character that the cut would halve is left out here, and opens the next part.
        part = text.encode("utf-16-le")[: 2 * _PART_UNITS].decode("utf-16-le", "ignore")
        yield part
        text = text[len(part) :]
