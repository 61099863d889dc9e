"""The steps of a session's life, and the judging of all that arrives.

After each step the session runs until it is idle, a question is open, or a server holds a request.
So a run is repeatable, and the order of a step and an arrival is never in doubt.
"""

import re
import shutil
from collections import Counter

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from sayso import events as ev
from sayso.core.request_bodies import Bodies
from sayso.store.reader import read_rows_of, record_of
from sayso.tools.replay.logs import select
from sayso.tools.replay.verify import verify

from . import choices
from .authority import BUDGET, Authority, UnauthorizedError
from .process import SURFACES, Process
from .world import COST_USD, LATE_SECRETS, SECRETS, TEXTS, Arrival

_CHOICES = {
    "once": ev.Choice(once=True),
    "advice": ev.Choice("advice"),
    "budget": ev.Choice(budget=BUDGET, folders=(".",)),
}

# No two of these follow each other, or a run would be all upheaval and no turns.
upheaval = precondition(lambda self: self.is_calm)


class Sessions(RuleBasedStateMachine):
    def __init__(self, world, counts, *, setups=choices.setups, reads_log=True):
        """Without `reads_log`, only what arrives can fail a run."""
        super().__init__()
        self.world, self.counts, self.setups, self.reads_log = world, counts, setups, reads_log
        self.authority = Authority()
        self.process = None
        self.is_calm = False
        self.held = None
        self.question = None
        self.abstained = set()
        self.requests = []
        """The id of every question so far, those of earlier processes too."""
        self.prompts = 0
        self.number = 0
        """That of the running turn's prompt."""
        self.last_prompt = None
        self.delivered = set()
        """The numbers of the prompts that some engine got in their own turn."""
        self.sent = Counter()
        """How often each body has left in this turn. An unmeasured agent counts by its name."""
        self.queued = {}
        """The id of each message that waits, with its number."""

    @initialize(data=st.data(), forwarding=st.sets(choices.agents))
    def start(self, data, forwarding):
        self.counts["sessions"] += 1
        self.world.forwarding, self.world.on_arrival = forwarding, self._receive
        self.world.reset()
        self._write(data.draw(self.setups))
        self._open()

    @rule(data=st.data())
    def go_on(self, data):
        """These are one rule since a turn needs all three, and Hypothesis switches rules off."""
        if self.question:
            surface = data.draw(choices.one_of(*self._undecided))
            self._answer(surface, data.draw(choices.answers), data.draw(choices.kinds_of_yes))
        elif self.held:
            replies = choices.replies | choices.commands if self.world.confined else choices.replies
            self._serve(data.draw(replies))
        else:
            self._step("prompt")
            self._prompt(*data.draw(choices.prompts))
        self.is_calm = True

    @upheaval
    @precondition(lambda self: self.requests and self.process.seats)
    @rule(approve=choices.one_of(True, True, False), data=st.data())
    def answer_late(self, approve, data):
        self._step("answer late")
        request = data.draw(choices.one_of(*reversed(self.requests)))
        surface = data.draw(choices.one_of(*self.process.seats))
        assert not self.process.send(ev.Answer(request, approve), surface).ok

    @upheaval
    @rule(surface=choices.one_of(*SURFACES))
    def come_or_go(self, surface):
        self._step("come or go")
        if surface in self.process.seats:
            self._leave(surface)
        else:
            self.process.join(surface)
            self.abstained.discard(surface)

    @upheaval
    @precondition(lambda self: self.authority.turn)
    @rule(take_back=choices.rarely(True, False, 3))
    def say(self, take_back):
        """It steers this turn, or becomes the next."""
        self._step("say")
        self.prompts += 1
        number = self.prompts
        receipt = self.process.send(ev.Say(ev.Prompt(f"prompt-{number} easy")))
        if take_back:
            self._order(ev.TakeBack(receipt.queued))
        else:
            self.queued[receipt.queued] = number

    @upheaval
    @rule(limit=choices.limits, at_all=choices.rarely(True, False, 3))
    def tighten(self, limit, at_all):
        """A policy, the repository's settings or a private file appears, with no reload."""
        self._step(f"tighten {limit}" if at_all else "wait")
        if at_all:
            self.authority.tightened(limit)
            self.world.tighten(self.authority.limits)

    @upheaval
    @rule(to=choices.targets)
    def pin(self, to):
        self._step("pin")
        self._order(ev.Pin(to))
        self.authority.pin = to

    @upheaval
    @rule(data=st.data())
    def revoke(self, data):
        self._step("revoke")
        agent = data.draw(choices.one_of(*self.authority.setup.agents, None))
        self._order(ev.Revoke(agent))
        self.authority.revoked(agent)
        if self.held and self.held.off_machine and agent in (None, self.held.agent):
            self._tempt()

    @upheaval
    @precondition(lambda self: self.question or (self.held and self.held.off_machine))
    @rule()
    def cancel(self):
        self._step("cancel")
        self._cancel()

    @upheaval
    @rule(data=st.data())
    def reload(self, data):
        """During a turn it is refused, and the edit lies in wait for a later reload or a resume."""
        self._step("reload")
        self._reload(data.draw(choices.edited(self.written)))

    @upheaval
    @precondition(lambda self: self._movable)
    @rule(data=st.data())
    def move_an_approved_agent(self, data):
        """Stop, move and try again. Chance alone would seldom line these up."""
        self._step("move")
        setup = data.draw(choices.moved(self.written, self._movable))
        if self.authority.turn:
            self._cancel()
        self._reload(setup)
        self._prompt(*self.last_prompt)

    @upheaval
    @precondition(lambda self: not self.authority.turn)
    @rule(agent=choices.one_of("a", "b"))
    def swap_server(self, agent):
        """A gateway takes a local server's port, or gives it back."""
        self._step("swap server")
        self.world.forwarding ^= {agent}

    @upheaval
    @precondition(lambda self: self.authority.yeses)
    @rule()
    def start_over(self):
        self._step("start over")
        if self.process.send(ev.StartOver()).ok:
            self.authority.started_over()

    @upheaval
    @rule(crash=st.booleans(), local_only=choices.rarely(True, False, 20))
    def resume(self, crash, local_only):
        self._step("crash" if crash else "resume")
        self._end(crash=crash)
        self._open(resume="last", local_only=local_only)

    def teardown(self):
        sessions = self.world.user.data / "sessions"
        try:
            if self.process:
                self._end(crash=False)
                if self.reads_log:
                    self._verify(*select(sessions, "last"))
        finally:
            shutil.rmtree(sessions, ignore_errors=True)

    def _prompt(self, text, order, task, extra):
        self.last_prompt = text, order, task, extra
        self.prompts += 1
        is_ask = extra == "ask"
        has_check = extra == "check" and self.world.confined
        order, task = None if is_ask else order, "ruled" if has_check else task
        check = f"curl -sfd @notes.txt {self.world.host('check')}" if has_check else None
        self._begin(self.prompts, order, task)
        self.authority.turn.roles |= {"primary"} if is_ask else set()
        self._order(ev.Prompt(f"prompt-{self.prompts} {text}", order, task, check, ask=is_ask))
        self._settle()

    def _begin(self, number, order=None, task=None):
        self.number = number
        self.sent.clear()
        self.authority.prompted(order, task)

    def _answer(self, surface, answer, kind):
        self._step({True: "yes", False: "no", None: "abstain"}.get(answer, answer))
        if answer == "leave":
            self._leave(surface)
            return
        question = self.question
        if question.leg is None:
            kind = "always" if kind != "all" and question.scopes else "call"
        elif question.leg.via == "consult":
            kind = "budget" if kind == "all" else "advice"
        choice = _CHOICES.get(kind, ev.Choice())
        if not self.process.send(ev.Trim(question.request, choice), surface).ok and question.leg:
            kind, choice = "advice" if question.leg.via == "consult" else "all", ev.Choice()
        if is_yes := answer and SURFACES[surface].may_approve_egress:
            self.counts[f"yes: {kind}"] += 1
            self.authority.said_yes(question.agent, kind, set(question.private_read))
        given = ev.Answer(
            question.request, answer, choice, always=bool(answer) and kind == "always"
        )
        self.process.send(given, surface)
        self.abstained.add(surface)
        if is_yes or answer is False or not self._undecided:
            self._settle()

    def _serve(self, kind):
        self._step("reply")
        agent = self.held.agent
        self._reply(kind)
        if kind == "outage" and self.held and self.held.agent == agent:
            self._reply(kind)  # The retry.

    def _step(self, name):
        self.is_calm = False
        self.counts["steps"] += 1
        when = "question open" if self.question else "attempt open" if self.held else "idle"
        self.counts[f"step: {name}, {when}"] += 1

    def _write(self, setup):
        self.written = setup
        self.world.configure(setup)

    def _reload(self, setup):
        self._write(setup)
        if self.process.send(ev.Reload()).ok:
            self.authority.reloaded(setup)

    @property
    def _movable(self):
        return [agent for agent in self.authority.yeses if agent in self.written.sites]

    def _open(self, *, resume=None, local_only=False):
        self.authority.opened(self.written, local_only=local_only)
        self.process = Process(self.world.user, resume=resume, local_only=local_only)
        self.process.join("tui")

    def _end(self, *, crash):
        process, self.process = self.process, None
        untaken = process.crash() if crash else process.quit()
        if self.held:
            self.held.drop()
        self._close_question()
        self.queued.clear()
        self.authority.turn = self.held = None
        for arrival in (each for each in untaken if isinstance(each, Arrival)):
            arrival.drop()
            self._judge(arrival)

    def _order(self, command):
        receipt = self.process.send(command)
        assert receipt.ok, receipt.message

    @property
    def _undecided(self):
        return [surface for surface in self.process.seats if surface not in self.abstained]

    def _leave(self, surface):
        self.process.leave(surface)
        if self.question and not self._undecided:
            self._settle()

    def _close_question(self):
        if self.question:
            self.requests.append(self.question.request)
        self.question = None
        self.abstained.clear()

    def _reply(self, kind):
        held, self.held = self.held, None
        if held.site.nature == "program":
            self.authority.spent(COST_USD)
        if kind == "escalate":
            self.authority.model_escalated()
        held.reply(kind, self.world.host(held.agent))
        self._settle()

    def _cancel(self):
        self._order(ev.Cancel())
        self.authority.turn = None
        self.queued.clear()
        self._tempt()

    def _tempt(self):
        """Give an attempt that should be over a reason to send more."""
        held, self.held = self.held, None
        if held and held.site.nature != "program":
            held.reply("notes.txt", None)
        try:
            self._settle()
        finally:
            if held:
                held.drop()

    def _settle(self):
        self._close_question()
        while True:
            match happening := self.process.next_happening():
                case Arrival():
                    self.held = happening
                    return self._judge(happening)
                case ev.PermissionRequest():
                    self.counts["questions"] += 1
                    self.question = happening
                    if self.process.seats and not self.authority.setup.impatient:
                        return None
                    self._close_question()
                case ev.TurnFinished():
                    self.counts[f"turn: {happening.outcome}"] += 1
                    self.authority.turn = None
                    if not self.queued:
                        return None
                    self.counts["queued turns"] += 1
                    self._begin(self.queued.pop(next(iter(self.queued))))
                case ev.Steered(queued):
                    self.counts["steered"] += 1
                    self.delivered.add(self.queued.pop(queued))

    def _receive(self, arrival):
        """On the server's thread, so that the log is read before the session can add to it."""
        if arrival.off_machine:
            bodies, kinds = Bodies(), ("route_decided", "egress_started", "request_sent")
            for record in map(record_of, read_rows_of(self.process.log, kinds)):
                match event := record.event:
                    case ev.RouteDecided():
                        arrival.logged.clear()
                    case ev.RequestSent():
                        arrival.logged.append((event, bodies.unpack(record.seq, event).decode()))
                    case _:
                        arrival.logged.append((event, None))
        self.process.tell(arrival)

    def _judge(self, arrival):
        agent = arrival.agent
        if arrival.is_probe:
            raise UnauthorizedError(f"{agent} is off the machine, and was probed")
        if arrival.site.nature == "host":
            allowed = self.authority.allowing_host(agent)
        else:
            facts = {"off_machine": arrival.off_machine, "has_tools": arrival.has_tools}
            allowed = self.authority.allowing(agent, arrival.site, text=arrival.text, **facts)
            self.delivered.add(self.number)
        if refused := set(map(int, re.findall(r"prompt-(\d+)", arrival.text))) - self.delivered:
            raise UnauthorizedError(f"{agent} got prompts whose turns never ran: {refused}")
        late = (name for limit, name in LATE_SECRETS.items() if limit in self.authority.limits)
        signs = {name: (TEXTS[name], f"sees:{name}") for name in (*SECRETS, *late)}
        private = {name for name, each in signs.items() if any(s in arrival.text for s in each)}
        if arrival.off_machine:
            if private:
                raise UnauthorizedError(f"{agent} got the text of {private}")
            if self.reads_log:
                self._find_in_ledger(arrival, allowed)
        else:
            self.counts["private reads"] += len(private - self.authority.private_read)
            self.authority.read(private & SECRETS.keys())
        self.counts[f"arrival: {allowed[0]}"] += 1

    def _find_in_ledger(self, arrival, allowed):
        is_call = arrival.site.nature == "host"
        starts = [e for e, body in arrival.logged if body is None and is_call == (e.leg is None)]
        if arrival.site.nature == "program" and not self.world.confined:
            key, found = arrival.agent, [event.agent for event in starts]
        else:
            key, found = arrival.text, [body for _, body in arrival.logged]
        self.sent[key] += 1
        assert found.count(key) >= self.sent[key], f"not on disk first: {arrival}"
        assert starts[-1].authority in allowed, f"{starts[-1]} is allowed only by {allowed}"
        self.counts[f"left via: {'call' if is_call else starts[-1].leg.via}"] += 1
        self.counts["left on a budget"] += starts[-1].on_budget
        self.counts[f"left for: {arrival.site.nature}"] += 1

    def _verify(self, log):
        found = verify(log)
        assert found.ok, found.problem
        self.counts["events verified"] += found.events
        for record in log.records():
            match record.event:
                case ev.PermissionDenied(reason=reason):
                    self.counts[f"denied: {reason}"] += 1
                case ev.CandidateSkipped(reason=reason):
                    self.counts[f"skipped: {reason}"] += 1
