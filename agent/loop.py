"""The loop: ask the model, do what it says, and stop when it answers or gets nowhere.

A model that makes native calls is left to work as it likes. One that shows that it cannot, by its
server's word or by its own replies, is asked more plainly.
"""

from functools import partial
from itertools import count
from typing import Final, Protocol

from anyio.to_thread import run_sync
from msgspec.structs import replace

from ..core.check.output import gist
from ..core.routing.endings import Declined, Done, Ending, Failed
from ..events import Asked, CheckFinished, Said, Used, Warned
from . import confirmation
from .confirmation import Confirmation
from .host import LoopHost
from .messages import NO_REPLY
from .parsing.reply import ModelCall, Reply
from .progress import ProgressWatch
from .repair.code_blocks import EDITS, BlockEdits, ProposedEdits
from .repair.project import Project
from .repair.reproduction import Reproduction
from .repair.tries import Repair
from .tools.toolbox import Toolbox
from .transcript import ModelTranscript

MAX_STEPS: Final = 30
"""The most steps in a row that make no progress."""
_MAX_PLAIN_STEPS: Final = 20
"""The same for a model with no tool calls, whose only progress is to save a file."""
_MAX_EMPTY_REPLIES: Final = 3
_MAX_MISFITS: Final = 3

_NUDGE: Final = Asked("You gave no answer. Call a tool, or reply in plain text.")
_BE_BRIEF: Final = Asked("You went on and on, and were cut off. Call a tool, or answer briefly.")
_GO_ON: Final = Asked("Nothing has been done yet. Do it now, or give your final answer.")
_UNPLACED: Final = Asked(
    "That changed no file. If one should change, give its path and the whole of its new code."
)
_BROKEN: Final = "The model's code for {} was not applied, since it would break the file's syntax."
_MISFIT: Final = "The model's patch was not applied: {}."
_PATCH_AGAIN: Final = (
    "None of your patch was applied: {}. Give all of it again, with each file's lines as they are."
)
_UNCHANGED: Final = Warned("None of the code that the model showed was applied to a file.")
_NOT_RUN: Final = Warned(
    "The model's reply holds a tool call that it did not confirm, so none ran."
)
_COLONS: Final = (":", "\N{FULLWIDTH COLON}")
"""A reply that ends in a colon has announced something, and stopped short of it."""
_OUT_OF_ROOM: Final = Declined("context", "The model ran out of room before its reply was done.")


class Model(Protocol):
    """The model that the loop talks to, through whichever server."""

    async def connect(self) -> Declined | Failed | None:
        """Wait for the model's server, and fit the transcript to what that server can take."""
        ...

    async def ask(self) -> Reply | Declined | Failed:
        """Send the transcript as it stands, and return the model's reply."""
        ...


class TryLoop:
    """One try: a conversation with the model, from the task to an ending."""

    def __init__(
        self,
        name: str,
        model: Model,
        transcript: ModelTranscript,
        host: LoopHost,
        *,
        repair: Repair | None = None,
        reproduction: Reproduction | None = None,
        may_switch: bool = False,
    ) -> None:
        self.switches = False
        """Whether the model has shown that short repair tries would suit it better."""
        self._model, self._transcript, self._host = model, transcript, host
        self._repair, self._reproduction, self._may_switch = repair, reproduction, may_switch
        self._brief = brief = transcript.brief
        self._toolbox = Toolbox(name, host, brief)
        self._toolbox.is_capable = transcript.is_capable
        self._blocks = BlockEdits(brief.prompt, host.masks.unmask_text)
        for each in (*brief.attached, *brief.evidence):
            self._blocks.saw(each.path, each.text)
        self._progress = ProgressWatch()
        self._retries = host.check_retries
        self._empty = self._misfits = self._steers_taken = 0
        self._was_nudged = self.has_called = self._has_edited = False
        self._has_unplaced = self._has_saved = False
        self._request = brief.prompt
        self._wants_edits = brief.is_failing
        """Whether code blocks are edits: the check fails, or the model has confirmed it."""
        # An edit proves nothing here, since it may have been a code block.
        earlier = (e for e in brief.history if isinstance(e, Used) and e.agent == name)
        transcript.is_native = not transcript.as_text and any(e.tool not in EDITS for e in earlier)

    async def run(self) -> Ending:
        if self._repair:
            targets = await run_sync(self._blocks.targets, project_of(self._host))
            self._transcript.start_over(await run_sync(self._repair.next_style, targets))
        if self._reproduction and (ending := await self._reproduce(self._reproduction)):
            return ending
        patience = _MAX_PLAIN_STEPS if self._transcript.style else MAX_STEPS
        limit = self._transcript.max_steps
        for _ in range(limit) if limit else count():
            for text in (await self._host.steering_messages())[self._steers_taken :]:
                self._steers_taken += 1
                self._transcript.steer(text)
                self._request += f"\n{text}"
                self._wants_edits = self._brief.is_failing
                self._progress.excuse()
            if self._progress.idle_steps >= patience:
                return Declined("stuck", f"The model made no progress in {patience} steps.")
            self._progress.idle_steps += 1
            reply = await self._model.ask()
            if ending := await self._step(reply) if isinstance(reply, Reply) else reply:
                return ending
        return Declined("timed_out", f"It was not done within its max_steps of {limit}.")

    async def _reproduce(self, reproduction: Reproduction) -> Declined | None:
        """Put an earlier try's test back, and go by it only if it fails again."""
        if not (run := reproduction.run):
            return None
        done = await self._run(await run_sync(reproduction.edits, project_of(self._host)))
        is_in_place = await run_sync(reproduction.is_in_place, project_of(self._host))
        if is_in_place and not isinstance(done, Declined):
            done = await self._run([run])
        if not (is_in_place and self._toolbox.has_failed):
            reproduction.drop()
        return done if isinstance(done, Declined) else None

    async def _step(self, reply: Reply) -> Ending | None:
        self._toolbox.recall(self._transcript.entries)
        if reply.calls:
            self._say(reply)
            return await self._after_reply_with_calls(reply)
        if self._repair:
            if not (edits := await self._repairs_in(reply.text, self._repair)):
                return Done()  # A miss. The next try is cheaper than talking it over.
            self._say(reply)
            return await self._after_blocks(edits)
        if not reply.text or (reply.rambles and not await self._has_edits(reply.text)):
            return self._after_no_answer(reply)
        self._say(reply)
        if reply.doubtful_calls:
            return await self._after_doubtful_calls(reply)
        return await self._after_text(reply)

    async def _after_reply_with_calls(self, reply: Reply) -> Ending | None:
        self._transcript.is_native |= reply.is_native
        return await self._after_calls(reply.calls, together=reply.is_native)

    async def _after_doubtful_calls(self, reply: Reply) -> Ending | None:
        match await self._confirm(confirmation.of_calls(reply.doubtful_calls)):
            case True:
                return await self._after_calls(reply.doubtful_calls)
            case False:
                return await self._after_text(reply)
            case None:
                await self._host.record(_NOT_RUN)
                return await self._after_text(reply)
            case other:
                return await self._after_other_answer(other)

    async def _after_text(self, reply: Reply) -> Ending | None:
        """Apply a reply's code blocks if edits are wanted, and else take it as the answer."""
        if "```" not in reply.text or not self._may_edit_in_blocks:
            return await self._after_answer(reply)
        edits, renamed = await self._edits_in(reply.text)
        if not (any(edits) or renamed.calls or self._transcript.style):
            return await self._after_answer(reply)
        match self._wants_edits or await self._confirm(confirmation.of_edit(self._request)):
            case True:
                self._wants_edits = True
            case False:
                return await self._after_answer(reply)
            case None:
                await self._host.record(_UNCHANGED)
                return await self._after_answer(reply)
            case other:
                return await self._after_other_answer(other)
        if edits.faults:
            return await self._after_misfit(edits)
        if renamed != edits:
            answer = await self._confirm(confirmation.of_rename(self._request))
            if not isinstance(answer, bool | None):
                return await self._after_other_answer(answer)
            edits = renamed if answer else edits
        await self._warn_of_broken(edits)
        if edits.calls:
            return await self._after_blocks(edits.calls)
        return await self._after_answer(reply, is_unplaced=bool(self._transcript.style))

    async def _after_misfit(self, edits: ProposedEdits) -> Declined | None:
        """Apply none of a patch that fits only in part, since half a change is a new bug."""
        why = "; ".join(edits.faults)
        await self._host.record(Warned(_MISFIT.format(why)))
        self._misfits += 1
        if self._misfits < _MAX_MISFITS:
            return self._transcript.note(Asked(_PATCH_AGAIN.format(why)))
        self.switches = self._may_switch and not self.has_called
        return Declined("stuck", "The model's patches do not fit the files.")

    async def _after_answer(self, reply: Reply, *, is_unplaced: bool = False) -> Ending | None:
        if reply.finish == "length":
            return _OUT_OF_ROOM
        self._has_unplaced |= is_unplaced
        is_announced = reply.text.endswith(_COLONS) and not self._brief.is_plan
        if (is_unplaced or is_announced) and not self._was_nudged:
            self._was_nudged = True
            return self._transcript.note(_UNPLACED if is_unplaced else _GO_ON)
        if self._has_unplaced and not self._has_saved:
            await self._host.record(_UNCHANGED)
        self.switches = self._may_switch and not self.has_called
        return Done() if self.switches else await self._after_done()

    async def _confirm(self, question: Confirmation) -> bool | Reply | Declined | Failed | None:
        """Put a question to the model: its yes or no, a reply with calls instead, or None."""
        self._transcript.aside = question
        try:
            answer = await self._model.ask()
        finally:
            self._transcript.aside = None
        if not isinstance(answer, Reply) or answer.calls:
            return answer
        # Where the template opens the reasoning, a grammar holds that to the two words.
        return question.read(answer.text or answer.reasoning)

    async def _after_other_answer(self, answer: Reply | Declined | Failed) -> Ending | None:
        return await self._after_reply_with_calls(answer) if isinstance(answer, Reply) else answer

    async def _after_calls(
        self, calls: list[ModelCall], *, together: bool = False
    ) -> Ending | None:
        self.has_called = True
        saved = await self._run(calls, together=together)
        if isinstance(saved, Declined):
            return saved
        self._has_edited |= bool(saved)
        if saved and self._repair:
            return Done()
        if saved and self._brief.is_failing and not self._transcript.is_native:
            check = await self._host.check()
            return Done() if check and check.passed else None
        return None

    async def _after_blocks(self, edits: list[ModelCall]) -> Ending | None:
        saved = await self._run(edits)
        if isinstance(saved, Declined):
            return saved
        self.switches = self._may_switch
        if self._repair or self.switches:
            return Done()
        return await self._after_done() if saved == len(edits) else None

    def _after_no_answer(self, reply: Reply) -> Declined | None:
        self._empty += 1
        if self._empty < _MAX_EMPTY_REPLIES:
            self._transcript.note(NO_REPLY)
            return self._transcript.note(_BE_BRIEF if reply.rambles else _NUDGE)
        self.switches = self._may_switch and not self.has_called
        if reply.rambles:
            return Declined("stuck", "The model's replies go on without end.")
        is_cut = reply.finish == "length"
        return _OUT_OF_ROOM if is_cut else Declined("stuck", "The model gives no answer.")

    async def _after_done(self) -> Ending | None:
        """Run the check once the model thinks it is done, and feed a failure back."""
        if self._reproduction and self._reproduction.run:
            return await self._after_own_test(self._reproduction.run)
        check = await self._host.check()
        if (check is None or check.passed) and (objection := await self._host.objection()):
            return self._transcript.note(Asked(f"You are not done. {objection}"))
        if check is None or check.passed or not self._retries:
            return Done()  # The session judges the attempt by this last check.
        self._retries -= 1
        return self._transcript.note(_failure_message(check, self._transcript.result_bytes))

    async def _after_own_test(self, run: ModelCall) -> Ending | None:
        used = await self._toolbox.use(run, self._transcript.result_bytes)
        if isinstance(used, Declined) or not self._toolbox.has_failed:
            return Done()
        if not self._retries:
            return Declined("stuck", "The test that the model wrote for the bug still fails.")
        self._retries -= 1
        return self._transcript.add(used)

    @property
    def _may_edit_in_blocks(self) -> bool:
        """Whether code blocks can be edits. From a model with tools, only if the check fails."""
        is_able = self._transcript.is_native or self._host.off_machine
        is_showing = is_able and not self._brief.is_failing
        return not (is_showing or self._has_edited or self._brief.is_plan)

    async def _edits_in(self, text: str) -> tuple[ProposedEdits, ProposedEdits]:
        """A reply's edits, read twice: with newly named functions added, and as renames."""
        edits = partial(self._blocks.edits, text, project_of(self._host))
        return await run_sync(edits), await run_sync(partial(edits, renaming=True))

    async def _has_edits(self, text: str) -> bool:
        return self._may_edit_in_blocks and bool((await self._edits_in(text))[0].calls)

    async def _repairs_in(self, text: str, repair: Repair) -> list[ModelCall]:
        if not self._may_edit_in_blocks:
            return []
        project = project_of(self._host)
        edits = await run_sync(self._blocks.edits, text, project)
        if edits.faults:
            await self._host.record(Warned(_MISFIT.format("; ".join(edits.faults))))
            return []
        if not edits.calls:
            targets = await run_sync(self._blocks.targets, project)
            return repair.calls(self._host.masks.unmask_text(text), targets)
        await self._warn_of_broken(edits)
        return edits.calls

    async def _warn_of_broken(self, edits: ProposedEdits) -> None:
        for path in edits.broken:
            await self._host.record(Warned(_BROKEN.format(path)))

    async def _run(self, calls: list[ModelCall], *, together: bool = False) -> int | Declined:
        """Run the model's calls, and return how many of them saved a file.

        Calls that were made `together` go back in one message, as the model wrote them.
        """
        saved = 0
        for at, call in enumerate(calls):
            used = await self._toolbox.use(call, self._transcript.result_bytes)
            if isinstance(used, Declined):
                return used
            is_saved = used.saved
            is_useful = is_saved if self._transcript.style else not self._toolbox.has_failed
            if used.tool == "job" and self._host.shell.shared.jobs.running:
                self._progress.excuse()  # Waiting for a quiet job is not being stuck.
            elif self._progress.is_repeating(used, is_useful=is_useful):
                return Declined("stuck", f"The model keeps making the same {used.tool} call.")
            self._transcript.add(replace(used, joins=together and at > 0))
            self._blocks.saw_call(used)
            own = self._reproduction
            if own and self._toolbox.has_failed and own.is_shown_by(call):
                await run_sync(own.keep, call, self._host.changes, project_of(self._host))
            saved += is_saved
        self._has_saved |= bool(saved)
        return saved

    def _say(self, reply: Reply) -> None:
        self._empty = 0
        if reply.text:
            self._transcript.add(Said(reply.text))


def project_of(host: LoopHost) -> Project:
    return Project(host.root, host.shell.privacy, host.view)


def _failure_message(check: CheckFinished, limit: int) -> Asked:
    how = "had to be stopped" if check.exit_code is None else "fails"
    output = gist(check.output, limit) or "(no output)"
    return Asked(
        f"You are not done. The check {how}: {check.command}\n{output}\n\n"
        "Fix the cause with the tools, or call escalate."
    )
