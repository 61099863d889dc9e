"""What the doctor finds, as `--json` prints it and as a person reads it."""

from collections.abc import Iterator
from typing import Final, Literal, TypeAlias

from msgspec import Struct

from ...core.consent.egress import Authority
from ...core.text import counted, printable
from ...events import Egress, Role

Status: TypeAlias = Literal["ok", "warning", "error"]
"""How grave a finding is. An error stops a plain prompt from running."""
Topic: TypeAlias = Literal[
    "config",
    "agent",
    "rule",
    "mcp",
    "skills",
    "telegram",
    "sandbox",
    "watcher",
    "check",
    "data",
    "policy",
    "archive",
]

_MARGIN: Final = 9


class AgentFacts(Struct, frozen=True):
    kind: str
    egress: Egress
    why: str
    destination: str
    available: bool
    consent: dict[Role, Authority]
    window: int | None = None
    """A local model's context window in tokens, if it is known."""


class Finding(Struct, frozen=True):
    topic: Topic
    name: str
    status: Status
    summary: str
    details: tuple[str, ...] = ()
    fix: str = ""
    agent: AgentFacts | None = None


class Report(Struct, frozen=True):
    ok: bool
    findings: tuple[Finding, ...]

    def __str__(self) -> str:
        statuses = [finding.status for finding in self.findings]
        outlook = "A plain prompt can run" if self.ok else "A plain prompt cannot run"
        tally = ", ".join(counted(statuses.count(word), word) for word in ("error", "warning"))
        lines = (line for finding in self.findings for line in _lines(finding))
        return "\n".join([*lines, "", f"{outlook}: {tally}."])


def _lines(finding: Finding) -> Iterator[str]:
    title = f"{finding.topic} {finding.name}".rstrip()
    fix = [f"Fix: {finding.fix}"] if finding.fix else []
    text = "\n".join([f"{title}: {finding.summary}", *finding.details, *fix])
    # Only the first line has the margin, so no text from a file can pose as another finding.
    for index, line in enumerate(printable(text).split("\n")):
        yield f"{'' if index else finding.status:{_MARGIN}}{'  ' if index else ''}{line}"
