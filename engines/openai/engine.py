"""The tool loop: ask the model, run what it calls, and stop when it answers or gets nowhere."""

from collections import Counter
from typing import Final

from ...config.settings import OpenAIAgent
from ...core.consent import Grant
from ...core.endings import Declined, Done, Ending, Failed
from ...core.handoff import Brief, Handoff
from ...core.text import clip
from ...events import AgentInspected, Asked, CheckFinished, Said, SaysoError, Used
from ..base import Engine, Host, Wants
from .chat import Chat
from .fitting import Fitting
from .locality import Finding, Locality
from .messages import NO_REPLY
from .reply import Reply
from .server import Patience, Server
from .toolbox import Toolbox
from .transcript import Transcript

MAX_STEPS: Final = 100
_MAX_EMPTY_REPLIES: Final = 3
_MAX_REPEATS: Final = 3

_NUDGE: Final = Asked("You gave no answer. Call a tool, or reply in plain text.")
_OUT_OF_ROOM: Final = Declined("context", "The model ran out of room before its reply was done.")


class OpenAIEngine(Engine):
    privacy = "relayed"
    wants = Wants(instructions=("AGENTS.md",), own_loop=True)

    def __init__(
        self,
        name: str,
        agent: OpenAIAgent,
        patience: Patience | None = None,
        *,
        key: str | None = None,
    ) -> None:
        """`key` is used in place of the one that the agent's `api_key_env` names."""
        self._name = name
        self._agent = agent
        self._server = Server(agent, patience or Patience(), key)
        self._locality = Locality(self._server)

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

    def compose(self, brief: Brief) -> Handoff:
        transcript = Transcript(self._name, self._agent, brief)
        return Handoff(brief, transcript.preview(), len(transcript.body()))

    async def run(self, grant: Grant, host: Host) -> Ending:
        try:
            client = self._server.client()
        except SaysoError as error:
            return Failed(str(error))
        transcript = Transcript(self._name, self._agent, grant.handoff.brief)
        fitting = Fitting(self._name, self._agent, transcript, host, self._agent.context_tokens)
        async with client:
            chat = Chat(self._server, self._locality, client, grant, host, fitting)
            ending = await _work(self._name, chat, transcript, host)
        if fitting.truncated and isinstance(ending, Declined) and ending.cause == "stuck":
            return Declined("context", f"{ending.reason} Its window proved too small.")
        return ending

    async def _probe(self) -> Finding:
        if not self._locality.in_doubt:
            return Finding()
        try:
            client = self._server.client()
        except SaysoError:
            return Finding()  # `run` meets the same error before it sends anything, and reports it
        async with client:
            return await self._locality.inspect(client)


async def _work(name: str, chat: Chat, transcript: Transcript, host: Host) -> Ending:
    rut = _Rut()
    empty = 0
    retries = host.check_retries
    for _ in range(MAX_STEPS):
        reply = await chat.ask()
        if not isinstance(reply, Reply):
            return reply
        cut = reply.finish == "length"

        if not (reply.calls or reply.text):
            empty += 1
            if empty == _MAX_EMPTY_REPLIES:
                return _OUT_OF_ROOM if cut else Declined("stuck", "The model gives no answer.")
            transcript.add(NO_REPLY)
            transcript.add(_NUDGE)
            continue

        empty = 0
        if reply.text:
            transcript.add(Said(reply.text))
        if not reply.calls:
            if cut:
                return _OUT_OF_ROOM
            check = await host.check()
            if check is None or check.passed or not retries:
                return Done()  # The session judges the attempt by this last check.
            retries -= 1
            transcript.add(_failed(check, transcript.result_bytes))

        toolbox = Toolbox(name, host, transcript.result_bytes, chat.grant.handoff.brief.tools)
        for call in reply.calls:
            used = await toolbox.use(call)
            if isinstance(used, Declined):
                return used
            if rut.count(used) == _MAX_REPEATS:
                return Declined("stuck", f"The model keeps making the same {used.tool} call.")
            transcript.add(used)
    return Declined("stuck", f"The model was not done after {MAX_STEPS} steps.")


def _failed(check: CheckFinished, limit: int) -> Asked:
    how = "ran out of time" if check.exit_code is None else "fails"
    output = clip(check.output, limit).strip() or "(no output)"
    return Asked(
        f"You are not done. The check {how}: {check.command}\n{output}\n\n"
        "Fix the cause with the tools, or call escalate."
    )


class _Rut:
    """Counts repeats. Progress is a call or a result that the attempt has not had before."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._since_progress: Counter[int] = Counter()

    def count(self, used: Used) -> int:
        step = hash((used.tool, used.arguments, used.output))
        if step not in self._seen:
            self._seen.add(step)
            self._since_progress.clear()
        self._since_progress[step] += 1
        return self._since_progress[step]
