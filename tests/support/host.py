"""A session as an engine sees it, kept in memory. Its tool calls take the real way."""

import os
from contextlib import aclosing, asynccontextmanager, nullcontext

from sayso.core.consent.egress import Grant
from sayso.core.consent.hooks import HookAnswer
from sayso.core.consent.tool_policy import SAID_NO, AskEgress, CallFacts
from sayso.core.handoff.brief import Brief
from sayso.core.routing.endings import Failed
from sayso.events import SaysoError
from sayso.privacy import Masks, Privacy
from sayso.sandbox.planner import SandboxRules
from sayso.sandbox.shell import Shell
from sayso.session.turn.tool_calls import ToolCalls


class RecordingHost:
    """`allow` answers each question: a bool, or a function of its kind and subject."""

    def __init__(self, root, allow=False):
        self.root = root.resolve()
        self.scratch = self.root.parent / "scratch"
        self.shell = Shell(self.root, os.environ, SandboxRules(Privacy(str(self.root))))
        self.masks = Masks()
        self.agent, self.mode, self.editor = "agent", "edit", None
        self.confinement = self.view = self.copy = None
        self.network_grants = []
        self.off_machine = self.local_only = False
        self.calls, self.writes = ToolCalls(self), self
        self.check_retries = 2
        self.misses, self.changes = [], []
        self.checks = []  # What `check` returns, in turn.
        self.allow = allow
        self.events = []
        self.unknown_costs = 0
        self.shown = []
        self.asked = []  # (kind, subject, reason)
        self.sent = []  # (size, files)
        self.edited = []  # (call, paths)

    def show(self, update):
        self.shown.append(update)

    async def record(self, *events):
        self.events.extend(events)

    async def permit(self, kind, subject, reason=""):
        self.asked.append((kind, subject, reason))
        return self.allow(kind, subject) if callable(self.allow) else self.allow

    async def ask(self, question):
        if isinstance(question, AskEgress):
            is_allowed = await self.permit("egress", question.subject, question.destination)
        else:
            is_allowed = await self.permit(question.kind, question.subject, question.reason)
        return None if is_allowed else SAID_NO

    def report_window(self, tokens, window, parts):
        pass

    def history_as_sent(self):
        return None

    async def steering_messages(self):
        return []

    async def situation(self, *, may_run):
        is_sandboxed = may_run and await self.shell.is_sandboxed()
        return CallFacts(self.off_machine, self.local_only, is_sandboxed=is_sandboxed)

    def command_shell(self, call, notes):
        return nullcontext((self.shell, call.writes))

    async def network(self):
        return True

    async def record_request(self, url, body, files):
        await self.declare_egress(len(body), files)

    async def begin(self, call):
        return await self.calls.begin(call)

    async def hooked(self, call, call_id, path, output=None):
        return HookAnswer()

    async def objection(self):
        return ""

    async def cost_unknown(self):
        self.unknown_costs += 1

    async def check(self):
        return self.checks.pop(0) if self.checks else None

    def redact(self, used):
        return used

    async def declare_egress(self, size, files=()):
        self.sent.append((size, tuple(files)))

    @asynccontextmanager
    async def record_edits(self, call=None, paths=None):
        self.edited.append((call, None if paths is None else list(paths)))
        yield

    def watch_program(self, *, asks_first):
        return nullcontext() if asks_first else self.record_edits()

    def of_call(self, key, call, paths):
        return nullcontext() if call.is_tracked else self.record_edits(key, paths)

    def recorded(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


async def run_engine(engine, prompt_or_brief, host, *, agent="agent", off_machine=False):
    brief = Brief(prompt_or_brief) if isinstance(prompt_or_brief, str) else prompt_or_brief
    host.agent = agent
    try:
        grant = Grant(agent, engine.compose(brief), off_machine)
        async with aclosing(host.calls), engine.working(grant, host) as worker:
            return await worker.try_once()
    except SaysoError as error:
        return Failed(str(error))
