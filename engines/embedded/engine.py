"""The `openai` engine, aimed at a server that sayso starts itself."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Final

import anyio
from anyio import to_thread

from ...config import EmbeddedAgent, OpenAIAgent
from ...core.consent import Grant
from ...core.endings import Declined, Ending, Failed
from ...core.handoff import Brief, Handoff
from ...events import AgentInspected, Progress, SaysoError
from ..base import Engine, Host, Needs, Worker
from ..openai import OpenAIEngine
from .files import locate, title
from .processes import Child, child_for

_NOT_STARTED: Final = "http://127.0.0.1/v1"
"""A handoff is composed before the server has a port. Nothing is ever sent here."""


class EmbeddedEngine(Engine):
    privacy = OpenAIEngine.privacy
    wants = OpenAIEngine.wants

    def __init__(self, name: str, agent: EmbeddedAgent) -> None:
        self._name = name
        self._agent = agent
        self._title = title(agent.model)

    async def inspect(self) -> AgentInspected:
        destination = f"embedded {self._title}"
        try:
            await to_thread.run_sync(locate, self._agent.model)
        except SaysoError as error:
            return AgentInspected(self._name, destination, "not_installed", detail=str(error))
        return AgentInspected(self._name, destination)

    def needs(self) -> Needs:
        return Needs(api=_NOT_STARTED)

    def compose(self, brief: Brief) -> Handoff:
        return OpenAIEngine(self._name, self._served_at(_NOT_STARTED)).compose(brief)

    async def run(self, grant: Grant, host: Host) -> Ending:
        async with self.working(grant, host) as worker:
            return await worker.try_once()

    @asynccontextmanager
    async def working(self, grant: Grant, host: Host) -> AsyncGenerator[Worker]:
        """The model is loaded by the first try, since an adviser's patch may make it needless."""
        loaded: tuple[Child, Worker] | None = None

        async def try_once() -> Ending:
            nonlocal loaded
            if loaded is None:
                try:
                    child, engine = await self._load(host)
                except SaysoError as error:
                    return Failed(str(error))
                loaded = child, await stack.enter_async_context(engine.working(grant, host))
            child, served = loaded
            ending = await served.try_once()
            worker.usual_tries = served.usual_tries
            if isinstance(ending, Failed) and not child.is_alive:
                return Declined("crashed", "The model's process died, perhaps for lack of memory.")
            return ending

        async with AsyncExitStack() as stack:
            worker = Worker(try_once)
            yield worker

    async def _load(self, host: Host) -> tuple[Child, OpenAIEngine]:
        began = anyio.current_time()

        def show_loading() -> None:
            seconds = int(anyio.current_time() - began)
            host.show(Progress(f"Loading {self._title}" + (f", {seconds} s" if seconds else "")))

        file = await to_thread.run_sync(locate, self._agent.model)
        child = child_for(self._name, file, self._agent, host.shell.environ)
        url = await child.url(show_loading)
        host.show(Progress(f"Waiting for {self._name}"))
        engine = OpenAIEngine(self._name, self._served_at(url), key=child.key)
        await engine.inspect()
        return child, engine

    def _served_at(self, url: str) -> OpenAIAgent:
        agent = self._agent
        return OpenAIAgent(
            url=url,
            model="embedded",
            egress="local",
            context_tokens=agent.context_tokens,
            tool_calls=agent.tool_calls,
            temperature=agent.temperature,
            top_p=agent.top_p,
            reply_tokens=agent.reply_tokens,
            thinking=agent.thinking,
            extra_body=agent.extra_body,
        )
