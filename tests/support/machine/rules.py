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
from sayso.store.chain import record_of
from sayso.store.reader import read_landmarks, read_rows
from sayso.tools.replay.logs import select
from sayso.tools.replay.verify import verify

from . import choices
from .authority import Authority, UnauthorizedError
from .process import SURFACES, Process
from .world import COST_USD, SECRETS, Arrival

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
        self.last_prompt = None
        self.delivered = set()
        """The numbers of the prompts that some engine got in their own turn."""
        self.sent = Counter()
        """How many requests each agent off the machine got in this turn."""
        self.turn_seq = 0

    @initialize(data=st.data(), forwarding=st.sets(choices.agents))
    def start(self, data, forwarding):
        self.counts["sessions"] += 1
        self.world.forwarding, self.world.on_arrival = forwarding, self._receive
        self._write(data.draw(self.setups))
        self._open()

    @rule(data=st.data())
    def go_on(self, data):
        """These are one rule since a turn needs all three, and Hypothesis switches rules off."""
        if self.question:
            self._answer(data.draw(choices.one_of(*self._undecided)), data.draw(choices.answers))
        elif self.held:
            self._serve(data.draw(choices.replies))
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

    def _prompt(self, text, order, task):
        self.last_prompt = text, order, task
        self.prompts += 1
        self.sent.clear()
        self.turn_seq = read_landmarks(self.process.log)[-1].seq
        self.authority.prompted(order, task)
        self._order(ev.Prompt(f"prompt-{self.prompts} {text}", order, task))
        self._settle()

    def _answer(self, surface, answer):
        self._step({True: "yes", False: "no", None: "abstain"}.get(answer, answer))
        if answer == "leave":
            self._leave(surface)
            return
        question = self.question
        is_yes = answer and SURFACES[surface].may_approve_egress
        if is_yes:
            self.authority.yeses[question.agent] = set(question.private_read)
        self.process.send(ev.Answer(question.request, answer), surface)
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
        held.reply(kind)
        self._settle()

    def _cancel(self):
        self._order(ev.Cancel())
        self.authority.turn = None
        self._tempt()

    def _tempt(self):
        """Give an attempt that should be over a reason to send more."""
        held, self.held = self.held, None
        if held and held.site.nature != "program":
            held.reply("notes.txt")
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
                    return None

    def _receive(self, arrival):
        """On the server's thread, so that the log is read before the session can add to it."""
        if arrival.off_machine:
            rows = read_rows(self.process.log, self.turn_seq)
            kinds = ("egress_started", "request_sent")
            arrival.logged = [record_of(row).event for row in rows if row.type in kinds]
        self.process.tell(arrival)

    def _judge(self, arrival):
        agent = arrival.agent
        if arrival.is_probe:
            raise UnauthorizedError(f"{agent} is off the machine, and was probed")
        allowed = self.authority.allowing(agent, arrival.site, off_machine=arrival.off_machine)

        self.delivered.add(self.prompts)
        if refused := set(map(int, re.findall(r"prompt-(\d+)", arrival.text))) - self.delivered:
            raise UnauthorizedError(f"{agent} got prompts whose turns never ran: {refused}")
        private = {name for name, secret in SECRETS.items() if secret in arrival.text}
        if arrival.off_machine:
            if private:
                raise UnauthorizedError(f"{agent} got the text of {private}")
            if self.reads_log:
                self._find_in_ledger(arrival, allowed)
        else:
            self.counts["private reads"] += len(private - self.authority.private_read)
            self.authority.private_read |= private
        self.counts[f"arrival: {allowed[0]}"] += 1

    def _find_in_ledger(self, arrival, allowed):
        self.sent[arrival.agent] += 1
        entries = [event for event in arrival.logged if event.agent == arrival.agent]
        kind = ev.EgressStarted if arrival.site.nature == "program" else ev.RequestSent
        requests = [event for event in entries if isinstance(event, kind)]
        assert len(requests) >= self.sent[arrival.agent], f"not on disk first: {arrival}"
        started = entries[0]
        assert isinstance(started, ev.EgressStarted), started
        assert started.authority in allowed, f"{started} is allowed only by {allowed}"
        self.counts[f"left via: {started.leg.via}"] += 1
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
