"""The tool loop: ask the model, run what it calls, and stop when it answers or gets nowhere."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Final, TypeAlias

from ..core.endings import Declined, Done, Ending, Failed
from ..core.text import clip
from ..events import Asked, CheckFinished, Said, Used
from .host import Host
from .messages import NO_REPLY
from .reply import Reply
from .toolbox import Toolbox
from .transcript import Transcript

Ask: TypeAlias = Callable[[], Awaitable[Reply | Declined | Failed]]
"""Sends the transcript as it stands to the model."""

MAX_STEPS: Final = 100
_MAX_EMPTY_REPLIES: Final = 3
_MAX_REPEATS: Final = 3

_NUDGE: Final = Asked("You gave no answer. Call a tool, or reply in plain text.")
_BE_BRIEF: Final = Asked("You went on and on, and were cut off. Call a tool, or answer briefly.")
_OUT_OF_ROOM: Final = Declined("context", "The model ran out of room before its reply was done.")


async def work(name: str, ask: Ask, transcript: Transcript, host: Host) -> Ending:
    toolbox = Toolbox(name, host, transcript.brief)
    repeats = _RepeatCounter()
    empty = 0
    retries = host.check_retries
    for _ in range(MAX_STEPS):
        reply = await ask()
        if not isinstance(reply, Reply):
            return reply
        cut = reply.finish == "length"

        if reply.rambles or not (reply.calls or reply.text):
            empty += 1
            if empty == _MAX_EMPTY_REPLIES:
                if reply.rambles:
                    return Declined("stuck", "The model's replies go on without end.")
                return _OUT_OF_ROOM if cut else Declined("stuck", "The model gives no answer.")
            transcript.add(NO_REPLY)
            transcript.add(_BE_BRIEF if reply.rambles else _NUDGE)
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

        for call in reply.calls:
            used = await toolbox.use(call, transcript.result_bytes)
            if isinstance(used, Declined):
                return used
            if repeats.count(used) == _MAX_REPEATS:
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


class _RepeatCounter:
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
