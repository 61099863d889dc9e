"""The Python API: `sayso.open`, its session, and the surface that asks a program's callback.

A session and each of its turns run in asyncio tasks of their own. So the caller's code is inside
no task group, which would wrap its exceptions, and its cancellation, which anyio's shields do not
stop, cannot land in the middle of a commit.
"""

import asyncio
import inspect
import reprlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from os import PathLike, fspath
from os.path import expanduser, isdir
from pathlib import Path
from types import UnionType
from typing import Final, Literal, Protocol, TypeAlias, TypeVar

import anyio
import msgspec
from anyio.abc import TaskGroup
from msgspec.structs import replace

from .. import events as ev
from ..config import find_home
from ..core.own_interface import OwnInterface
from ..core.summaries import Result, result_of
from ..core.text import describe, first_cause
from ..core.words.wording import sentence, too_fast
from ..events import Answer, Question, SaysoError
from ..session.runtime import Session, open_session
from ..session.surface import Link
from .process import in_daemon_thread
from .share import share

OnQuestion: TypeAlias = Callable[[Question], Answer | bool | Awaitable[Answer | bool | None] | None]

_T = TypeVar("_T")
_INFO: Final = ev.SurfaceInfo("python")
_SOMEONE_TO_COME: Final = ev.SurfaceInfo("attach", local=False, is_attended=False)
_WITHDRAWAL_S: Final = 1
"""How long the end of a turn waits for a callback that was cancelled."""
_IGNORED: Final = {
    "not_allowed": "A Yes to egress, or for the project, from on_question does not count, as"
    " may_approve_egress is false under [python] in your config, or in a policy.",
    "too_fast": "The Yes from on_question came too fast for a person, so it does not count. To let"
    " a script approve, set may_approve_egress = true under [python] in your config, and in any"
    " policy.",
}


class TurnSurface(Protocol):
    """A surface that starts one turn, and is attached only for as long as that runs."""

    @property
    def info(self) -> ev.SurfaceInfo: ...

    async def follow(self, link: Link, updates: AsyncIterator[ev.Update]) -> None: ...


@asynccontextmanager
async def open(
    folder: str | PathLike[str] = ".",
    *,
    resume: str | None = None,
    local_only: bool = False,
    remote: bool = False,
) -> AsyncGenerator["PythonSession"]:
    """Open a session in a folder, under the user's config, for an `async with` block.

    `resume` names a stored session: its id, a prefix or "last". `local_only` blocks all egress.
    `remote` lets Telegram, plug-ins and `sayso attach` answer questions too.
    """
    _require(str | PathLike, "a str or a Path", folder=folder)
    _require(str | None, "a str", resume=resume)
    _require(bool, "True or False", local_only=local_only, remote=remote)
    if not isdir(root := expanduser(folder)):  # noqa: PTH111, PTH112, as pathlib's can raise.
        raise SaysoError(f"There is no folder {root!r}. Name the project's folder.")
    async with held(Path(root), resume=resume, local_only=local_only, remote=remote) as session:
        yield session


@asynccontextmanager
async def held(
    root: Path,
    *,
    resume: str | None = None,
    local_only: bool,
    remote: bool,
    interface: OwnInterface | None = None,
) -> AsyncGenerator["PythonSession"]:
    """A session that a task of its own holds open for the length of the block."""
    home, opened, closing = find_home(), asyncio.Future[PythonSession](), asyncio.Event()

    async def hold() -> None:
        async with (
            open_session(
                home, root, resume=resume, local_only=local_only, interface=interface
            ) as session,
            share(session, home, answers=remote),
            anyio.create_task_group() as tasks,
        ):
            session.stop_after_this_turn()  # Only the program starts turns.
            opened.set_result(api := PythonSession(session, tasks, remote))
            try:
                await closing.wait()
            finally:
                await api._close()  # pyright: ignore[reportPrivateUsage]

    holder = asyncio.create_task(hold())
    try:
        await asyncio.wait([opened, holder], return_when=asyncio.FIRST_COMPLETED)
        if opened.done():
            yield opened.result()
    finally:
        closing.set()
        try:
            await _outcome(holder)
        except OSError as error:
            raise SaysoError(str(error)) from error


class PythonSession:
    """The session that `sayso.open` gives a program. It runs one turn at a time."""

    def __init__(self, session: Session, tasks: TaskGroup, remote: bool) -> None:
        self.id = session.id
        self._session, self._tasks, self._remote = session, tasks, remote
        self._turn: asyncio.Task[Result] | None = None
        self._is_cancelled = self._is_closed = False

    async def run(
        self,
        prompt: str,
        *,
        escalate: bool = False,
        primary: bool = False,
        agent: str | None = None,
        task: str | None = None,
        check: str | None = None,
        plan: bool = False,
        send: Literal["conversation", "task"] = "conversation",
        only: Sequence[str | PathLike[str]] = (),
        on_question: OnQuestion | None = None,
    ) -> Result:
        """Run one turn, with the options of `sayso run`, and give the fields of its `--json`.

        `on_question` returns True, False, an `Answer`, or None to abstain. Without it, the turn is
        unattended. Cancelling the task that awaits this cancels the turn.
        """
        _require(str, "a str", prompt=prompt)
        _require(str | None, "a str", agent=agent, task=task, check=check)
        _require(bool, "True or False", escalate=escalate, primary=primary, plan=plan)
        if [escalate, primary, agent is not None].count(True) > 1:
            raise SaysoError("Give only one of escalate, primary and agent.")
        if send not in ("conversation", "task"):
            raise SaysoError(f'send must be "conversation" or "task", not {reprlib.repr(send)}.')
        if not (on_question is None or callable(on_question)):
            raise SaysoError(f"on_question must be a function, not {reprlib.repr(on_question)}.")
        _require(list | tuple, "a list of paths", only=only)
        for path in only:
            _require(str | PathLike, "a list of paths", only=path)
        order = "escalation" if escalate else "primary" if primary else None
        mode = "plan" if plan else None
        surface = _CallbackSurface(self._session, on_question)
        command = ev.Prompt(prompt, order, task, check, send=send, agent=agent, mode=mode)
        command = replace(command, only=tuple(fspath(path) for path in only))
        return surface.explained(await self.run_on(surface, command))

    async def run_on(self, surface: TurnSurface, prompt: ev.Prompt) -> Result:
        """Run one turn that `surface` shows and answers, as the terminal does for `sayso run`."""
        self._require_open()
        if self._turn and not self._turn.done():
            raise SaysoError("A turn is running. Wait for it, or open a second session.")
        self._is_cancelled = False
        turn = self._turn = asyncio.create_task(self._take_turn(surface, prompt))
        try:
            await asyncio.wait([turn])
        except asyncio.CancelledError:
            if not turn.done():
                self.cancel()
            with suppress(SaysoError):
                await _outcome(turn)
            raise
        return await _outcome(turn)

    def cancel(self) -> None:
        """End the running turn, if any. Its `run` returns a result that is `interrupted`."""
        self._is_cancelled = True
        self._session.cancel()

    def events(self) -> AsyncIterator[ev.Record]:
        """Each event that is logged from the opening of this session to its close, in order."""
        self._require_open()
        collector = _EventCollector()
        self._tasks.start_soon(partial(self._session.add, collector, answers=False))
        return collector.records()

    async def _take_turn(self, surface: TurnSurface, prompt: ev.Prompt) -> Result:
        session, settings = self._session, self._session.config.settings
        # With no other surface set up, a seat that stays silent gives someone time to attach.
        wait = self._remote and not (settings.telegram or settings.surfaces)
        with session.attach(_SOMEONE_TO_COME, answers=wait), session.attach(surface.info) as link:
            if not (receipt := await link.send(prompt)).ok:
                raise SaysoError(receipt.message)
            turn = session.state.latest
            assert turn
            if self._is_cancelled:  # While the turn was starting.
                session.cancel()
            async with aclosing(_until_finished(link, turn.number)) as updates:
                await surface.follow(link, updates)
        await session.finished()
        return result_of(session.id, turn)

    async def _close(self) -> None:
        self._is_closed = True
        if self._turn:
            self.cancel()
            await asyncio.wait([self._turn])

    def _require_open(self) -> None:
        if self._is_closed:
            raise SaysoError("This session is closed. Use it inside its `async with` block.")


class _CallbackSurface:
    """Puts one turn's questions to `on_question`, one at a time, and sends the answers."""

    def __init__(self, session: Session, on_question: OnQuestion | None) -> None:
        self.info = replace(_INFO, is_attended=on_question is not None)
        self._session, self._on_question = session, on_question
        self._calls: dict[str, asyncio.Task[Answer]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._ignored: list[ev.AnswerIgnored] = []
        self._problems: list[str] = []

    async def follow(self, link: Link, updates: AsyncIterator[ev.Update]) -> None:
        async with anyio.create_task_group() as tasks:
            try:
                async for update in updates:
                    self._handle(update, link, tasks)
            finally:
                for call in self._calls.values():
                    call.cancel()
                tasks.cancel_scope.deadline = anyio.current_time() + _WITHDRAWAL_S

    def explained(self, result: Result) -> Result:
        """The result, with the reason in its message for each answer that did not count."""
        message = result.message
        for ignored in self._ignored:
            message = message.replace(too_fast(ignored), "").strip()  # That advice is for editors.
        if problems := [*(_IGNORED[each.reason] for each in self._ignored), *self._problems]:
            message = " ".join(map(sentence, dict.fromkeys([message, *problems])))
        return replace(result, message=message)

    def _handle(self, update: ev.Update, link: Link, tasks: TaskGroup) -> None:
        match update:
            case Question(request):
                self._calls[request.request] = call = asyncio.create_task(self._ask(update))
                tasks.start_soon(self._relay, request.request, call, link)
            case ev.Record(event=ev.PermissionApproved() | ev.PermissionDenied() as decision):
                if call := self._calls.pop(decision.request, None):
                    call.cancel()
            case ev.Record(event=ev.AnswerIgnored(request, _INFO.name) as ignored):
                if request in self._calls and ignored.reason in _IGNORED:
                    self._ignored.append(ignored)
            case _:
                pass

    async def _ask(self, question: Question) -> Answer:
        if (callback := self._on_question) is None:
            return Answer(question.request.request, None)
        async with self._one_at_a_time:
            began = anyio.current_time()
            if inspect.iscoroutinefunction(callback):
                given: object = callback(question)
            else:
                given = await in_daemon_thread(partial(callback, question))
            answer = _answer_from(await given if inspect.isawaitable(given) else given, question)
            return replace(answer, after_ms=round((anyio.current_time() - began) * 1000))

    async def _relay(self, request: str, call: asyncio.Task[Answer], link: Link) -> None:
        await asyncio.wait([call])
        if not call.cancelled() and (problem := await self._send(call)):
            self._problems.append(f"on_question failed, and so abstains: {problem}")
            await self._session.warn(self._problems[-1])
        await link.send(Answer(request, None))  # Once a question is decided, this changes nothing.

    async def _send(self, call: asyncio.Task[Answer]) -> str:
        """Send the callback's answer. Returns what is wrong with it, if it is malformed."""
        if error := call.exception():
            return describe(error)
        # A seat has the rights that it joined with, and a policy may have tightened since.
        allowed = self._session.config.settings.python.may_approve_egress
        info = replace(_INFO, may_approve_egress=bool(allowed), needs_person=allowed == "person")
        answer = call.result()
        with self._session.attach(info) as link:
            receipt = await link.send(answer)
        is_plain = not (answer.always or answer.in_project or answer.choice.is_narrow)
        return "" if is_plain else receipt.message


class _EventCollector:
    """Keeps a session's events for a reader, which may be slow, and may outlast the session."""

    info = _INFO

    def __init__(self) -> None:
        self._queue = asyncio.Queue[ev.Record | None]()

    async def run(self, link: Link) -> None:
        try:
            async with aclosing(link.updates()) as updates:
                async for update in updates:
                    if isinstance(update, ev.Record):
                        self._queue.put_nowait(update)
        finally:
            self._queue.put_nowait(None)

    async def records(self) -> AsyncIterator[ev.Record]:
        while record := await self._queue.get():
            yield record


def _require(kind: type | UnionType, wanted: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, kind):
            raise SaysoError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")


def _answer_from(given: object, question: Question) -> Answer:
    """Read a callback's return value strictly, since "no" is true to Python."""
    request = question.request.request
    if given is None or isinstance(given, bool):
        return Answer(request, given)
    if not isinstance(given, Answer):
        raise SaysoError(f"{reprlib.repr(given)} is not True, False, None or an Answer")
    if given.request != request:
        raise SaysoError("its Answer must name question.request.request")
    return msgspec.convert(msgspec.to_builtins(given), Answer)  # A Struct checks no types itself.


async def _until_finished(link: Link, turn: int) -> AsyncGenerator[ev.Update]:
    async with aclosing(link.updates()) as updates:
        async for update in updates:
            yield update
            match update:
                case ev.Record(event=ev.TurnFinished()) if update.turn == turn:
                    return
                case ev.Halted():
                    return
                case _:
                    pass


async def _outcome(task: asyncio.Task[_T]) -> _T:
    """Wait for a task even if cancelled meanwhile. Its exception is raised with no group around."""
    cancellation: BaseException | None = None
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
    if failure := task.exception() or cancellation:
        raise first_cause(failure)
    return task.result()
