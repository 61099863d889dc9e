"""The tokens and money that a session has used, as far as its engines have said."""

from msgspec import Struct

from ...events import UsageReported
from .turn import Turn


class PartialSum(Struct, frozen=True):
    """A sum of figures, some of which may be unknown."""

    known: float = 0
    is_whole: bool = True

    def plus(self, figure: float | None) -> "PartialSum":
        return PartialSum(self.known + (figure or 0), self.is_whole and figure is not None)


class AgentUsage(Struct, frozen=True):
    input_tokens: PartialSum = PartialSum()
    output_tokens: PartialSum = PartialSum()
    cost_usd: PartialSum = PartialSum()

    def plus(self, report: UsageReported) -> "AgentUsage":
        return AgentUsage(
            self.input_tokens.plus(report.input_tokens),
            self.output_tokens.plus(report.output_tokens),
            self.cost_usd.plus(report.cost_usd),
        )


class SessionUsage(dict[tuple[str, bool], AgentUsage]):
    """What each agent has used, by its name and whether it was off the machine."""

    def plus(self, turn: Turn) -> "SessionUsage":
        total = SessionUsage(self)
        for attempt in turn.received:
            key, end = (attempt.leg.agent, attempt.off_machine), attempt.end
            # A request that was cut short is paid for, and never reported.
            is_cut = not end or end.outcome == "error" or end.cause in ("crashed", "timed_out")
            unreported = [UsageReported(key[0])] if is_cut or not attempt.usage else []
            for report in (*attempt.usage, *unreported):
                total[key] = total.get(key, AgentUsage()).plus(report)
        return total
