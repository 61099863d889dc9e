"""A trial's results: as data, as tables, and as one HTML page."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

from ...core.text import one_line, printable, size_text
from ...events import Value
from ..replay.tables import table
from ..replay.totals import tokens_text
from .mining import PastBug
from .runs import TrialRun

_AGENT_HEAD: Final = ("Agent", "Fixed", "Seconds", "Tokens in", "Tokens out", "Sent")
_RUN_HEAD: Final = ("Commit", "Agent", "Result", *_AGENT_HEAD[2:], "Subject")
_BUG_HEAD: Final = ("Commit", "Date", "Source", "Subject")


class AgentScore(Value, frozen=True, kw_only=True):
    agent: str
    fixed: int
    tried: int
    """The bugs that it had its full chance at: not those refused or interrupted."""
    seconds: float
    input_tokens: int | None
    output_tokens: int | None
    bytes_sent: int
    measured: bool


class TrialReport(Value, frozen=True):
    project: str
    bugs: Sequence[PastBug]
    runs: Sequence[TrialRun]
    agents: Sequence[AgentScore]
    interrupted: bool


def report_of(
    project: str,
    bugs: Sequence[PastBug],
    agents: Iterable[str],
    runs: Sequence[TrialRun],
    *,
    interrupted: bool,
) -> TrialReport:
    scores = [_score(agent, [run for run in runs if run.agent == agent]) for agent in agents]
    return TrialReport(project, bugs, runs, scores, interrupted)


def outcome_text(run: TrialRun) -> str:
    return run.outcome.replace("_", " ")


def report_text(report: TrialReport) -> str:
    parts = [table(_BUG_HEAD, map(_bug_row, report.bugs))] if report.bugs else []
    if report.runs:
        parts = [table(_RUN_HEAD, (_run_row(report, run) for run in report.runs))]
        # These say nothing of the model, and each has a cause that the person can mend.
        stopped = (run for run in report.runs if run.outcome in ("refused", "error"))
        causes = dict.fromkeys(f"{run.agent}, {run.outcome}: {run.message}" for run in stopped)
        parts += ["\n".join(printable(one_line(each, 500)) for each in causes)] if causes else []
        parts.append(table(_AGENT_HEAD, map(_agent_row, report.agents)))
    if report.interrupted:
        parts.append("The trial was interrupted. These are the results so far.")
    return "\n\n".join(parts)


def report_page(report: TrialReport) -> str:
    from ..replay.html import render

    return render(
        str(Path(__file__).with_name("page.html")),
        report=report,
        agent_head=_AGENT_HEAD,
        agent_row=_agent_row,
        costs=_costs,
        outcome_text=outcome_text,
    )


def _score(agent: str, runs: list[TrialRun]) -> AgentScore:
    return AgentScore(
        agent=agent,
        fixed=sum(run.verified for run in runs),
        tried=sum(run.outcome not in ("refused", "interrupted") for run in runs),
        seconds=round(sum(run.seconds for run in runs), 1),
        input_tokens=_total([run.input_tokens for run in runs]),
        output_tokens=_total([run.output_tokens for run in runs]),
        bytes_sent=sum(run.bytes_sent for run in runs),
        measured=all(run.measured for run in runs),
    )


def _total(figures: list[int | None]) -> int | None:
    """Unknown if any part is."""
    return None if None in figures else sum(filter(None, figures))


def _bug_row(bug: PastBug) -> list[str]:
    return [bug.commit[:8], bug.date, ", ".join(bug.sources), one_line(bug.subject, 60)]


def _run_row(report: TrialReport, run: TrialRun) -> list[str]:
    subject = next(bug.subject for bug in report.bugs if bug.commit == run.commit)
    return [run.commit[:8], run.agent, outcome_text(run), *_costs(run), one_line(subject, 40)]


def _agent_row(score: AgentScore) -> list[str]:
    fixed = f"{score.fixed} of {score.tried}" if score.tried else "not run"
    return [score.agent, fixed, *_costs(score)]


def _costs(spent: TrialRun | AgentScore) -> list[str]:
    sent = size_text(spent.bytes_sent)
    if not spent.measured:
        sent = f"{sent} or more" if spent.bytes_sent else "unknown"
    tokens = map(tokens_text, (spent.input_tokens, spent.output_tokens))
    return [f"{spent.seconds:,.1f}", *tokens, sent]
