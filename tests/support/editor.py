"""An editor: the installed `sayso acp`, with the official Python SDK as its client."""

import asyncio
from contextlib import AsyncExitStack

import acp
from acp.schema import AllowedOutcome, DeniedOutcome, Implementation, TextContentBlock

from support.user import SAYSO

PATIENCE_S = 30


class Dialog:
    """A request for permission, as the editor has it on screen."""

    def __init__(self, session, tool_call, options):
        self.session, self.tool_call, self.options = session, tool_call, options
        self.outcome = asyncio.get_running_loop().create_future()
        self.closed_by_agent = asyncio.Event()

    @property
    def text(self):
        return "\n".join([self.tool_call.title, *(c.content.text for c in self.tool_call.content)])

    def answer(self, approve):
        """True and False press a button; None dismisses. After a withdrawal it is a late answer."""
        if approve is None:
            self.outcome.set_result(DeniedOutcome(outcome="cancelled"))
        else:
            kind = "allow_once" if approve else "reject_once"
            option = next(option for option in self.options if option.kind == kind)
            self.choose(option.option_id)

    def choose(self, option_id):
        self.outcome.set_result(AllowedOutcome(outcome="selected", option_id=option_id))

    async def withdrawn(self):
        await asyncio.wait_for(self.closed_by_agent.wait(), PATIENCE_S)


class Editor:
    """`frames` holds all that sayso sent, and `sent` all that it was sent, as JSON values.

    A `stubborn` editor leaves a withdrawn dialog open, so that it can still be answered.
    """

    def __init__(self, user, *, name="test-editor", stubborn=False, flags=(), **env):
        self.user, self.name, self.stubborn, self.env = user, name, stubborn, user.env | env
        self.flags = flags
        self.frames, self.sent, self.dialogs = [], [], []
        self._unseen = asyncio.Queue()
        self._news = asyncio.Event()
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        async with AsyncExitStack() as stack:
            writer, reader = await self.start(stack)
            self.agent = acp.connect_to_agent(self, writer, reader, observers=[self._record])
            stack.push_async_callback(self.agent.close)
            stack.callback(self._forget_dialogs)
            info = Implementation(name=self.name, version="1")
            self.initialized = await self.agent.initialize(protocol_version=1, client_info=info)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def start(self, stack):
        reader, writer, self.process = await stack.enter_async_context(
            acp.spawn_stdio_transport(
                SAYSO,
                "acp",
                *self.flags,
                env=self.env,
                cwd=self.user.home,
                stderr=None,
                shutdown_timeout=PATIENCE_S,
            )
        )
        return writer, reader

    async def new(self, **params):
        """Start a session in the user's project, and return its id."""
        return (await self.agent.new_session(cwd=str(self.user.project), **params)).session_id

    async def load(self, session):
        return await self.agent.load_session(cwd=str(self.user.project), session_id=session)

    async def resume(self, session):
        return await self.agent.resume_session(cwd=str(self.user.project), session_id=session)

    def prompt(self, session, *blocks):
        """Send a prompt now. The result is a task: await it for the stop reason."""

        async def run():
            prompt = [
                TextContentBlock(type="text", text=b) if isinstance(b, str) else b for b in blocks
            ]
            return (await self.agent.prompt(session_id=session, prompt=prompt)).stop_reason

        return asyncio.create_task(run())

    async def cancel(self, session):
        await self.agent.cancel(session_id=session)

    async def question(self):
        """The next request for permission."""
        return await asyncio.wait_for(self._unseen.get(), PATIENCE_S)

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE_S):
            while not condition():
                self._news.clear()
                await self._news.wait()

    async def wait_for(self, text):
        await self.until(lambda: text in self.text)

    def updates(self, kind=None, session=None):
        sent = (f["params"] for f in self.frames if f.get("method") == "session/update")
        updates = (params["update"] for params in sent if session in (None, params["sessionId"]))
        return [update for update in updates if kind in (None, update["sessionUpdate"])]

    def chunks(self, kind, session=None):
        return "".join(u["content"]["text"] for u in self.updates(f"{kind}_chunk", session))

    @property
    def text(self):
        return self.chunks("agent_message")

    # What the SDK calls

    async def session_update(self, session_id, update, **_):
        pass

    async def read_text_file(self, path, **_):
        return await self.read(path)

    async def write_text_file(self, path, content, **_):
        await self.write(path, content)

    async def request_permission(self, session_id, tool_call, options, **_):
        dialog = Dialog(session_id, tool_call, options)
        self.dialogs.append(dialog)
        self._unseen.put_nowait(dialog)
        try:
            outcome = await asyncio.shield(dialog.outcome)
        except asyncio.CancelledError:
            dialog.closed_by_agent.set()
            if not self.stubborn:
                raise
            outcome = await dialog.outcome
        return acp.RequestPermissionResponse(outcome=outcome)

    def _record(self, event):
        (self.frames if event.direction == "incoming" else self.sent).append(event.message)
        self._news.set()

    def _forget_dialogs(self):
        for dialog in self.dialogs:
            dialog.outcome.cancel()
