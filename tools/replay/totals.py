"""Adding up figures of which some are unknown. Unknown never counts as zero."""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

from msgspec import Struct

from ...core.text import counted, size_text
from ...events import UsageReported
from .tables import table

_N = TypeVar("_N", int, float)


class Spending(Protocol):
    """The figures of one attempt or ledger row, which a `Total` adds up."""

    bytes: int
    measured: bool
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None

    @property
    def unfinished(self) -> bool: ...


_S = TypeVar("_S", bound=Spending)


def add_usage(row: Spending, usage: UsageReported, *, first: bool) -> None:
    """Add a report of usage to a row. A figure that any report lacks is unknown for the row."""
    row.input_tokens = _whole(0 if first else row.input_tokens, usage.input_tokens)
    row.output_tokens = _whole(0 if first else row.output_tokens, usage.output_tokens)
    row.cost_usd = _price(_whole(0.0 if first else row.cost_usd, usage.cost_usd))


class Total(Struct):
    """The handoffs to one destination. A sum is of those that reported it, and null if none did."""

    destination: str
    handoffs: int = 0
    bytes: int = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    without_input_tokens: int = 0
    without_output_tokens: int = 0
    without_cost: int = 0
    """Like the other `without_` fields, the number of handoffs that its sum leaves out."""
    unmeasured: int = 0
    reported_bytes: int = 0
    """The part of `bytes` that is from the `unmeasured` handoffs."""
    unfinished: int = 0
    """How many handoffs have no end in the log, so that more may have left."""

    def add(self, row: Spending) -> None:
        self.handoffs += 1
        self.bytes += row.bytes
        self.unmeasured += not row.measured
        self.unfinished += row.unfinished
        self.reported_bytes += 0 if row.measured else row.bytes
        self.input_tokens = _partial(self.input_tokens, row.input_tokens)
        self.output_tokens = _partial(self.output_tokens, row.output_tokens)
        self.cost_usd = _price(_partial(self.cost_usd, row.cost_usd))
        self.without_input_tokens += row.input_tokens is None
        self.without_output_tokens += row.output_tokens is None
        self.without_cost += row.cost_usd is None

    @property
    def sent(self) -> str:
        """The bytes sent, in words that keep the measured apart from the merely reported."""
        if self.unfinished and not self.bytes:
            return "unknown"
        text, reported = map(size_text, (self.bytes - self.reported_bytes, self.reported_bytes))
        if self.unmeasured == self.handoffs > 0:
            text = f"{reported} reported"
        elif self.unmeasured:
            text = f"{text} measured, {reported} reported"
        return f"at least {text}" if self.unfinished else text

    @property
    def cost(self) -> str:
        return _figure(cost_text(self.cost_usd), self.without_cost, self)


def total_of(rows: Iterable[Spending], name: str = "") -> Total:
    total = Total(name)
    for row in rows:
        total.add(row)
    return total


def totals_by(rows: Iterable[_S], name: Callable[[_S], str]) -> list[Total]:
    groups: dict[str, list[_S]] = {}
    for row in rows:
        groups.setdefault(name(row), []).append(row)
    return [total_of(group, key) for key, group in groups.items()]


def _figure(text: str, missing: int, total: Total) -> str:
    is_partial = 0 < missing < total.handoffs
    return f"{text} (leaves out {counted(missing, 'handoff')})" if is_partial else text


def _whole(total: _N | None, more: _N | None) -> _N | None:
    return None if total is None or more is None else total + more


def _partial(total: _N | None, more: _N | None) -> _N | None:
    if total is None:
        return more
    return total if more is None else total + more


def _price(cost: float | None) -> float | None:
    """Round off the noise of binary fractions, so that a sum of costs is the same in any order."""
    return cost and round(cost, 10)


def largest_first(totals: Iterable[Total]) -> list[Total]:
    return sorted(totals, key=lambda total: (-total.bytes, total.destination))


def tokens_text(tokens: int | None) -> str:
    return "unknown" if tokens is None else f"{tokens:,}"


def cost_text(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "<$0.0001" if 0 < cost < 0.0001 else f"${cost:,.4f}"


def totals_text(totals: Iterable[Total]) -> str:
    cells = (
        (
            total.destination,
            f"{total.handoffs:,}",
            total.sent,
            _figure(tokens_text(total.input_tokens), total.without_input_tokens, total),
            _figure(tokens_text(total.output_tokens), total.without_output_tokens, total),
            total.cost,
        )
        for total in totals
    )
    head = ("Destination", "Handoffs", "Sent", "Tokens in", "Tokens out", "Reported cost")
    return table(head, cells)
