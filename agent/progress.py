"""Whether a model's work is getting anywhere, judged by its calls. No I/O."""

from collections import Counter
from typing import Final

from ..events import Used

_MAX_REPEATS: Final = 3


class ProgressWatch:
    """Counts repeated calls, and the steps since the last call that was new and did not fail."""

    def __init__(self) -> None:
        self.idle_steps = 0
        self._calls: set[int] = set()
        self._results: set[int] = set()
        self._repeats: Counter[int] = Counter()

    def is_repeating(self, used: Used, *, is_useful: bool) -> bool:
        """Take in a call, and say whether it keeps coming back with nothing new in between."""
        call = hash((used.tool, used.arguments))
        result = hash((call, used.output))
        if is_useful and call not in self._calls:
            self._calls.add(call)
            self.idle_steps = 0
        if result not in self._results:
            self._results.add(result)
            self._repeats.clear()
        self._repeats[result] += 1
        return self._repeats[result] == _MAX_REPEATS

    def excuse(self) -> None:
        """Start counting afresh, since the model is waiting or has been told something new."""
        self.idle_steps = 0
        self._repeats.clear()
