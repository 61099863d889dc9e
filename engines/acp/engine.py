"""Starting and prompting an ACP agent for one attempt. Nothing starts it earlier, even to greet.

The protocol has a code for a missing login, and none for any other trouble with a model's API.
Those are told by the words that providers use, and an error in other words is a plain failure.
"""

import json
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Self, assert_never

import anyio

from ...agent.host import CallHost
from ...config.agents import AcpAgent
from ...core.consent.egress import Grant
from ...core.handoff.brief import Brief, Handoff, as_text
from ...core.routing.endings import Declined, Done, Ending, Failed
from ...core.text import one_line
from ...events import SaysoError, ThreadOpened, UsageReported
from ...version import __version__
from ...wire import acp, framing
from ...wire.acp import AuthMethod, StopReason
from ...wire.content import TextContent
from ...wire.framing import ClosedError, Code, RpcError
from ...wire.peer import Peer, open_peer
from ...wire.shapes import P, R
from ...workspace.process import Child
from ..agent_folder import uses_stand_ins
from ..base import EngineTraits, Host, ProgramRequirements
from ..program import ProgramEngine, Stderr, early_exit, environment, report_usage
from . import profiles
from .profiles import Profile
from .translator import AcpTranslator, FileRequests

_COMMAND: Final = re.compile(r"[\s\ufeff]*[/!]")
_MENTION: Final = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|([^\s#]+))')
_LOGIN: Final = re.compile(r"\b401\b|unauthori[sz]ed|authenticat|api.?key|providerauth")
_RATE: Final = re.compile(r"\b429\b|rate.?limit|too many requests|quota|usage limit")
_CONTEXT: Final = re.compile(r"context.?(overflow|length|window|limit)|prompt is too long")
_DOWN: Final = re.compile(
    r"\b5(0[0234]|29)\b|server (had an )?error|overloaded|unavailable|bad gateway"
    r"|(cannot|unable to) connect|connection (refused|error)|econnrefused|enotfound"
)

_GREETING_S: Final = 60
_EXIT_S: Final = 1


class AcpEngine(ProgramEngine[AcpAgent]):
    refuses_older = False

    def __init__(self, name: str, agent: AcpAgent, root: Path | None = None) -> None:
        super().__init__(name, agent, root)
        self._profile = profiles.OpenCode() if profiles.is_started_by(agent.argv) else Profile()
        self.traits = EngineTraits(instructions=self._profile.instructions)
        self.tried_with = self._profile.tried_with

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        return self._profile.variables(environment(self.agent, base))

    def requirements(self) -> ProgramRequirements:
        return self.with_common_requirements(
            self._profile.requirements(environment(self.agent), self.root)
        )

    def adds(self) -> tuple[str, ...]:
        return self._profile.adds

    def destination(self) -> str:
        provider = self._profile.provider(environment(self.agent))
        return f"{provider or 'a provider of its own choice'}, through {self.title}"

    async def remembers(self, thread: str) -> bool:
        """Always true, as only the running agent can tell. A lost thread is not offered again."""
        return True

    def compose(self, brief: Brief) -> Handoff:
        text = (handoff := as_text(brief)).text
        if self._profile.may_attach_mentions:
            text = _escape_mentions(text, self.root)
        return handoff.reworded(_escape_command(text))

    async def run(self, grant: Grant, host: Host) -> Ending:
        confinement = host.confinement
        if not (confinement and confinement.copy):  # A copy holds no agent's settings.
            self._profile.vet(host.root)
        relay = confinement.api if confinement else ""
        env = self._profile.variables(environment(self.agent, host.shell.environ), relay)
        if confinement:
            self._profile.prepare(env)
            env |= self._profile.stand_in_variables if uses_stand_ins(confinement) else {}
        client = Client(self.name, self.title, self._profile, host, is_confined=bool(confinement))
        async with self.start(host, env=env, asks_first=self._profile.asks_first) as process:
            with Stderr(process) as stderr:
                if ending := await client.converse(process, grant.handoff):
                    return ending
                code, said = process.returncode, await stderr.last_words()
        advice = said or f"Check that `command` under [agents.{self.name}] starts an ACP agent."
        return self.crash(code, said) or early_exit(self.title, code, advice)


def _escape_command(text: str) -> str:
    """Keep a prompt that starts with / or ! from being run as one of the agent's commands."""
    return f"The task:\n\n{text}" if _COMMAND.match(text) else text


def _escape_mentions(text: str, root: Path) -> str:
    """Keep an agent from uploading each `@file`. A decorator names no file, and stays as it is."""

    def escaped(mention: re.Match[str]) -> str:
        name = mention[1] or mention[2].rstrip(".,;:!?)'\"`]")
        path = root / os.path.expanduser(name)  # noqa: PTH111  Path's raises on "~name.bak"
        return f"\\{mention[0]}" if name and os.path.lexists(path) else mention[0]

    return _MENTION.sub(escaped, text)


@dataclass(frozen=True, slots=True)
class _Bookmark:
    """An ACP session's id in the log, with the cost so far, as agents tell only a total."""

    session: str
    spent: float = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        session, mark, spent = text.rpartition(" at $")
        return cls(session, float(spent)) if mark else cls(text)

    def __str__(self) -> str:
        return f"{self.session} at ${self.spent}" if self.spent else self.session


class Client:
    """sayso's side of one attempt's conversation with an ACP agent."""

    def __init__(
        self, agent: str, title: str, profile: Profile, host: CallHost, *, is_confined: bool
    ) -> None:
        self._agent, self._title, self._profile, self._host = agent, title, profile, host
        self.translator = AcpTranslator(agent, host, profile)
        # A confined agent has a view of its own, and sayso's hands would reach beyond it.
        self._serves_files = not (profile.asks_first or is_confined)
        self._logins: tuple[acp.AuthMethod, ...] = ()
        self._fault: Exception | None = None

    async def converse(self, process: Child, handoff: Handoff) -> Ending | None:
        """Prompt the agent, and return how it ended, or None if it went away before that."""
        ending = None
        try:
            with anyio.CancelScope() as talking:
                async with open_peer(process.stdin) as peer, anyio.create_task_group() as tasks:
                    self._serve(peer, talking)
                    tasks.start_soon(peer.listen, process.stdout)
                    try:
                        ending = await self._ending(peer, handoff)
                    except Exception as error:
                        self._fault = self._fault or error
                    talking.cancel()  # This withdraws any question that is still open.
        finally:
            await self._take_leave(process, is_working=ending is None)
        if self._fault:
            raise self._fault
        return ending

    def _serve(self, peer: Peer, talking: anyio.CancelScope) -> None:
        def guarded(handler: Callable[[P], Awaitable[R]]) -> Callable[[P], Awaitable[R]]:
            """Make a handler's error end the attempt. The peer would go on with no log or grant."""

            async def handle(params: P) -> R:
                try:
                    return await handler(params)
                except RpcError:
                    raise
                except Exception as error:
                    self._fault = self._fault or error
                    talking.cancel()
                    raise RpcError(Code.CANCELLED, "sayso has stopped.") from error

            return handle

        peer.on(acp.UPDATE, guarded(self.translator.update))
        peer.serve(acp.REQUEST_PERMISSION, guarded(self.translator.request_permission))
        if self._serves_files:
            files = FileRequests(self._agent, self._host, self.translator)
            peer.serve(acp.READ_FILE, guarded(files.read))
            peer.serve(acp.WRITE_FILE, guarded(files.write))

    async def _ending(self, peer: Peer, handoff: Handoff) -> Ending | None:
        try:
            offers = await self._greet(peer)
            bookmark = await self._open(peer, offers, handoff.brief.thread)
            can_resume = offers.load_session or offers.session_capabilities.resume is not None
            stopped = await self._prompt(peer, bookmark, handoff.text, can_resume)
        except ClosedError:
            return None
        except RpcError as error:
            return _ending_of_error(self._title, error, self._logins, self.translator.worked)
        return _ending_of_stop(self._title, stopped.stop_reason)

    async def _greet(self, peer: Peer) -> acp.AgentCapabilities:
        serves = self._serves_files
        hello = acp.Initialize(
            acp.VERSION,
            acp.Implementation("sayso", __version__),
            acp.ClientCapabilities(acp.FileCapabilities(serves, serves)),
        )
        advice = f"Check `command` under [agents.{self._agent}]."
        try:
            with anyio.fail_after(_GREETING_S):
                answer = await peer.call(acp.INITIALIZE, hello).result()
        except TimeoutError:
            raise SaysoError(f"{self._title} gave no answer in {_GREETING_S} s. {advice}") from None
        if (spoken := answer.protocol_version) != acp.VERSION:
            raise SaysoError(f"{self._title} speaks version {spoken} of ACP, not 1. {advice}")
        name = answer.agent_info and answer.agent_info.name
        if name == profiles.NAME and not isinstance(self._profile, profiles.OpenCode):
            raise SaysoError(
                f"{self._title} is opencode, which sayso makes safe only if it knows before the "
                f"start. Call the program `opencode` in `command` under [agents.{self._agent}]."
            )
        self._logins = answer.auth_methods
        return answer.agent_capabilities

    async def _open(
        self, peer: Peer, offers: acp.AgentCapabilities, known: str | None
    ) -> _Bookmark:
        cwd = str(self._host.root)
        if known is None:
            return _Bookmark((await peer.call(acp.NEW, acp.NewSession(cwd)).result()).session_id)
        bookmark = _Bookmark.parse(known)
        method = acp.LOAD if offers.session_capabilities.resume is None else acp.RESUME
        try:
            await peer.call(method, acp.OpenSession(bookmark.session, cwd)).result()
        except RpcError as error:
            if isinstance(error, ClosedError) or error.code == Code.AUTH_REQUIRED:
                raise
            raise SaysoError(
                f"{self._title} has lost its conversation ({error}). "
                "Send the prompt again, and it will be told all that it needs."
            ) from error
        return bookmark

    async def _prompt(
        self, peer: Peer, bookmark: _Bookmark, text: str, can_resume: bool
    ) -> acp.Stopped:
        if can_resume:
            await self._host.record(ThreadOpened(self._agent, str(bookmark)))
        self.translator.session = bookmark.session
        stopped = None
        try:
            prompt = acp.PromptParams(bookmark.session, (TextContent(text),))
            return (stopped := await peer.call(acp.PROMPT, prompt).result())
        finally:
            with anyio.CancelScope(shield=True):
                async with self.translator.order:
                    await self.translator.end_reply()
                await self._account(bookmark, stopped, can_resume)

    async def _account(
        self, bookmark: _Bookmark, stopped: acp.Stopped | None, can_resume: bool
    ) -> None:
        cost = read = written = None
        worked = self.translator.worked or stopped is not None
        if (spent := self.translator.spent) is not None:
            # If work did not raise the total, the agent counts afresh each time that it starts.
            is_afresh = spent < bookmark.spent or (worked and spent == bookmark.spent)
            cost = spent if is_afresh else spent - bookmark.spent
            if can_resume and cost:
                await self._host.record(
                    ThreadOpened(self._agent, str(_Bookmark(bookmark.session, spent)))
                )
        if tokens := stopped and stopped.usage:
            read = tokens.input_tokens + tokens.cached_read_tokens + tokens.cached_write_tokens
            written = tokens.output_tokens
        # The last total of an agent that was cut off need not cover all of its work.
        is_cut_off = worked and stopped is None
        if tokens or cost is not None or is_cut_off:
            usage = UsageReported(self._agent, read, written, cost)
            await report_usage(self._host, usage, is_whole=not is_cut_off)

    async def _take_leave(self, process: Child, *, is_working: bool) -> None:
        """Let the agent save its session, and stop any work that it has handed to a server."""
        gone = suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError)
        with anyio.move_on_after(_EXIT_S, shield=True):
            with gone:
                if is_working and (session := self.translator.session):
                    cancel = {"method": acp.CANCEL.name, "params": acp.SessionId(session)}
                    await process.stdin.send(framing.encode(dict(cancel)))
                await process.stdin.aclose()
            await process.wait()


def _ending_of_stop(title: str, reason: StopReason) -> Ending:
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


def _ending_of_error(
    title: str, error: RpcError, logins: tuple[AuthMethod, ...], worked: bool
) -> Ending:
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
