"""The engine that runs sayso's own loop against a chat API."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from ...agent.consult import advise
from ...agent.transcript import ModelTranscript
from ...agent.work import ModelWork
from ...config.agents import OpenAIAgent
from ...core.consent.egress import Grant
from ...core.handoff.brief import Brief, Handoff
from ...core.routing.endings import Declined, Ending, Failed
from ...events import AgentInspected, Entry, SaysoError
from ..base import Engine, EngineTraits, Host, ProgramRequirements, Worker
from .chat import ChatModel
from .locality import Locality, ServerLocality
from .reasoning_passback import ReasoningPassback
from .request import encode
from .server import ModelServer, Timeouts
from .speed import ReadingSpeed
from .warming import warm
from .window import Window, make_room


class OpenAIEngine(Engine):
    privacy = "judged"
    traits = EngineTraits(instructions=("AGENTS.md",), own_loop=True, images=True)

    def __init__(
        self,
        name: str,
        agent: OpenAIAgent,
        timeouts: Timeouts | None = None,
        *,
        key: str | None = None,
    ) -> None:
        """`key` is used in place of the one that the agent's `api_key_env` names."""
        self._name = name
        self._agent = agent
        self._server = ModelServer(agent, timeouts or Timeouts(), key)
        self._locality = Locality(self._server)
        self._said_once: set[str] = set()

    async def inspect(self) -> AgentInspected:
        found = await self._probe()
        variable = self._agent.api_key_env
        no_key = f"{variable} is not set." if variable and not self._server.key else ""
        return AgentInspected(
            self._name,
            destination=f"{self._server.host} ({self._agent.model})",
            unavailable="no_key" if no_key else None,
            forwards=bool(found.forwards),
            detail=f"{no_key} {found.forwards}".strip(),
        )

    def requirements(self) -> ProgramRequirements:
        return ProgramRequirements(api=self._agent.url)

    async def warm(
        self, brief: Brief, as_sent: tuple[Entry, ...], environ: Mapping[str, str]
    ) -> None:
        if self._agent.looks_local:
            await warm(self._name, self._server, brief, as_sent)

    def compose(self, brief: Brief) -> Handoff:
        transcript = ModelTranscript(self._name, self._agent, brief)
        make_room(transcript, self._agent.context_tokens)
        passback = ReasoningPassback(self._name, brief.history)
        body = encode(transcript.request(), self._agent, passback=passback)
        held = tuple(transcript.files), tuple(transcript.entries[:-1])
        return Handoff(brief, transcript.preview(), len(body), *held)

    @asynccontextmanager
    async def working(self, grant: Grant, host: Host) -> AsyncGenerator[Worker]:
        speed = ReadingSpeed(self._name, self._agent.model)
        work = ModelWork(self._name, host, speed.tokens_per_s)
        chat: ChatModel | None = None

        async def try_once() -> Ending:
            nonlocal chat
            if not (chat and work.is_repairing):
                try:
                    client = await stack.enter_async_context(self._server.client())
                except SaysoError as error:
                    return Failed(str(error))
                transcript = ModelTranscript(self._name, self._agent, grant.handoff.brief)
                window = Window(
                    self._name, self._agent, transcript, host, said_once=self._said_once
                )
                timed = None if chat or grant.off_machine else speed  # Later tries are cached.
                chat = ChatModel(self._server, self._locality, client, grant, host, window, timed)
                if transcript.brief.is_consult:
                    return await advise(chat)
            window = chat.window
            ending = await work.try_once(chat, window.transcript)
            worker.usual_tries, worker.has_long_tries = work.usual_tries, not work.is_repairing
            if window.truncated and isinstance(ending, Declined) and ending.cause == "stuck":
                cause = "stuck" if work.is_repairing else "context"
                return Declined(cause, f"{ending.reason} Its window proved too small.")
            return ending

        async with AsyncExitStack() as stack:
            worker = Worker(try_once)
            yield worker

    async def _probe(self) -> ServerLocality:
        if not self._locality.in_doubt:
            return ServerLocality()
        try:
            client = self._server.client()
        except SaysoError:
            return ServerLocality()  # A try meets the same error before it sends anything.
        async with client:
            return await self._locality.inspect(client)
