"""A question as ACP puts it: a tool call of its own, and a request for permission to run it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Final

import anyio.lowlevel
from anyio.abc import TaskGroup
from msgspec.structs import replace

from ... import events as ev
from ...core.limits import cite
from ...core.text import clip, fenced, printable
from ...core.words.wording import offer_facts, offered, question_facts, question_title
from ...events import PermissionRequest, Question, RequestKind
from ...session.surface import Link
from ...wire import acp
from ...wire.content import (
    TextContent,
    ToolCallStart,
    ToolContent,
    ToolFields,
    ToolKind,
    ToolOutputBlock,
)
from ...wire.framing import MAX_FRAME_BYTES, RpcError
from ...wire.peer import Peer, PendingRequest
from ..choices import OFFERS, name_of
from .markdown import output, span
from .prompts import is_codecompanion

MAX_PREVIEW_BYTES: Final = MAX_FRAME_BYTES // 4
"""The room in a frame for previews. Fences and escapes can triple one, and facts need room too."""
_LEAST_PREVIEW_BYTES: Final = 20_000

_NO: Final = acp.PermissionOption("no", "No", "reject_once")
# avante.nvim knows a Yes only by this id.
_YES: Final = acp.PermissionOption("allow_once", "Yes", "allow_once")
# Not `allow_always`, which a client may remember for longer than the session.
_YES_TO_EGRESS: Final = replace(_YES, name="Yes, for this session")
_ALWAYS: Final = acp.PermissionOption("always", "Always, this session", "allow_always")
_IN_PROJECT: Final = acp.PermissionOption("project", "Always, in this project", "allow_always")
_SETTING: Final = "may_approve_egress"
_TITLE_WIDTH: Final = 80

_KINDS: Final[dict[RequestKind, ToolKind]] = {
    "egress": "fetch",
    "shell": "execute",
    "check": "execute",
    "read": "other",  # Clients approve a "read" by themselves, and this one leaves the workspace.
    "write": "edit",
    "tool": "other",
    "git": "execute",
    "edit": "edit",
    "port": "other",
    "folder": "other",
}
_LINGER_S: Final = 1
"""How long after the editor dismissed a question it is told that the question is still open."""


def card(request: PermissionRequest) -> ToolCallStart:
    """The tool call under which an editor shows a question."""
    return ToolCallStart(request.request, _title(request), _KINDS[request.kind], "pending")


def permission_request(
    session: str, question: Question, info: ev.SurfaceInfo, limits: Sequence[ev.Limits] = ()
) -> acp.RequestPermission:
    request = question.request
    facts = question_facts(request)
    if request.kind != "egress" or info.may_approve_egress:
        options = (_NO, *_ways_to_say_yes(question, info))
        facts += offer_facts([each for each in question.offers if _option(each) in options])
    else:
        options = (_NO,)
        lines = (cite(each, _SETTING) for each in limits if not each.may_approve_egress)
        why = f"This editor can only say No: see {next(lines, f'{_SETTING} in your config')}."
        facts.append(("To approve", f"Run `sayso attach {session}`. {why}"))
    # The bar keeps a line of a command from passing for another fact.
    lines = (f"{label}: {value}".replace("\n", "\n  | ") for label, value in facts)
    content: tuple[ToolContent, ...] = (output("\n".join(lines)), *_previews(question, options))
    call = ToolFields(request.request, _title(request), _KINDS[request.kind], "pending", content)
    return acp.RequestPermission(session, call, options)


def _ways_to_say_yes(question: Question, info: ev.SurfaceInfo) -> Iterator[acp.PermissionOption]:
    request = question.request
    yield _YES_TO_EGRESS if request.leg and not request.once else _YES
    # avante.nvim, which gives no name, mistakes any further Yes.
    if info.client or not info.needs_person:
        # CodeCompanion gives all options of a kind one label and one key, which picks the last.
        if not is_codecompanion(info.client):
            yield from map(_option, question.offers)
        yield from [_ALWAYS] if request.scopes else []
        if request.project and info.may_approve_egress and not is_codecompanion(info.client):
            yield _IN_PROJECT


def _answer_in(asked: acp.RequestPermission, given: acp.Permission) -> ev.Answer:
    """The client's answer, which abstains unless it chose an option that it was offered."""
    request, outcome = asked.tool_call.tool_call_id, given.outcome
    chosen = outcome.option_id if isinstance(outcome, acp.Selected) else ""
    if chosen not in {option.option_id for option in asked.options}:
        return ev.Answer(request, None)
    choice, always = OFFERS.get(chosen, ev.Choice()), chosen == _ALWAYS.option_id
    in_project = chosen == _IN_PROJECT.option_id
    return ev.Answer(request, chosen != _NO.option_id, choice, always, in_project=in_project)


def _option(offer: ev.Offer) -> acp.PermissionOption:
    return acp.PermissionOption(name_of(offer.choice), offered(offer), "allow_once")


def _title(request: PermissionRequest) -> str:
    """A question's title, with all of its subject or none, as a part could pass for the whole."""
    title, subject = printable(question_title(request)), request.subject
    if request.leg:
        facts = dict(question_facts(request))
        return printable(f"{title} {request.destination} · {facts['Size']} · {facts['Scope']}")
    if request.kind == "egress":
        title += printable(f" {request.destination} ·") if subject else ""
    if request.kind == "edit":
        return f"{title} {span(request.reason)}"
    if not subject:
        return title
    fits = len(subject) <= _TITLE_WIDTH and "\n" not in subject
    return f"{title} {span(subject) if fits else '(too long for a title: read the details)'}"


def _previews(
    question: Question, options: Sequence[acp.PermissionOption]
) -> Iterator[ToolOutputBlock]:
    offers = (offer for offer in question.offers if _option(offer) in options)
    smaller = {f'"{offered(offer)}"': offer.preview for offer in offers}
    room = MAX_PREVIEW_BYTES
    for button, text in {"a Yes": question.preview, **smaller}.items():
        if text:
            shown = clip(whole := printable(text), max(room, _LEAST_PREVIEW_BYTES))
            room -= len(shown.encode())
            heading = f"The exact text that {button} sends:"
            if shown != whole:
                heading = f"The text is too large to show here, and is cut, but {button} sends all:"
            yield ToolOutputBlock(TextContent(f"{heading}\n\n{fenced(shown)}"))


class OpenQuestions:
    """The questions before one client. Each waits in its own task, so none holds up news."""

    def __init__(
        self, peer: Peer, link: Link, tasks: TaskGroup, tell: Callable[[str], None]
    ) -> None:
        self._peer = peer
        self._link = link
        self._tasks = tasks
        self._tell = tell
        self._open: dict[str, tuple[ev.Question, PendingRequest[acp.Permission]]] = {}

    def ask(self, question: ev.Question, info: ev.SurfaceInfo, limits: Sequence[ev.Limits]) -> None:
        request = question.request.request
        asked = permission_request(self._link.session, question, info, limits)
        try:
            call = self._peer.call(acp.REQUEST_PERMISSION, asked)
        except RpcError as error:
            self._tell(f"This question cannot be asked here. {error}")
            self._tasks.start_soon(self._link.send, ev.Answer(request, None))
        else:
            self._open[request] = question, call
            self._tasks.start_soon(self._relay, request, asked, call)

    def withdraw(self, request: str) -> None:
        if request in self._open:
            self._open.pop(request)[1].withdraw()

    def withdraw_all(self) -> list[ev.Question]:
        questions = [question for question, _ in self._open.values()]
        for question in questions:
            self.withdraw(question.request.request)
        return questions

    async def _relay(
        self, request: str, asked: acp.RequestPermission, call: PendingRequest[acp.Permission]
    ) -> None:
        """Pass on the client's answer, even after a withdrawal, so that the log has it."""
        answer, began = ev.Answer(request, None), anyio.current_time()
        with suppress(RpcError):
            answer = _answer_in(asked, await call.result())
        approve, after_ms = answer.approve, round((anyio.current_time() - began) * 1000)
        # Lets a cancel or a close that came with this response go first, and be the logged cause.
        await anyio.lowlevel.checkpoint()
        is_current = request in self._open and self._open[request][1] is call
        if approve is not None or is_current:
            receipt = await self._link.send(replace(answer, after_ms=after_ms))
            if approve is not None and receipt.message:
                self._tell(receipt.message)
        if approve is None and is_current:
            await anyio.sleep(_LINGER_S)
            if request in self._open:
                self._tell(
                    f"Still open on another surface, or with: sayso attach {self._link.session}"
                )
