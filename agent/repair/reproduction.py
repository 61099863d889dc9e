"""A test that the model wrote to show a bug, which guides its tries where there is no check."""

from ..parsing.reply import ModelCall
from ..tools.definitions import RunShell, kind_of, parse


class Reproduction:
    """The calls that wrote such a test and saw it fail. Each fresh try makes them again."""

    def __init__(self) -> None:
        self.run: ModelCall | None = None
        """The call that runs the test, once that has failed."""
        self._edits: list[ModelCall] = []

    @property
    def calls(self) -> list[ModelCall]:
        return [*self._edits, self.run] if self.run else []

    def saw(self, call: ModelCall, *, has_failed: bool) -> None:
        if self.run:
            return
        match parse(call, ()):
            case repaired, RunShell(reproduces=True, background=False) if has_failed:
                self.run = repaired
            case repaired, _ if kind_of(repaired) == "edit" and not has_failed:
                self._edits.append(repaired)
            case _:
                pass
