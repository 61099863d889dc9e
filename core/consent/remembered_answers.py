"""The answers to tools' questions that last: for the session, or to the end of the turn.

Like approvals, they live in memory alone, and whatever ends an agent's grants ends them.
A project's rules come from the user's config instead, and hold for every local agent.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final

from ... import events as ev
from ..words.wording import DAILY_GIT

_OF_THE_SANDBOX: Final = ("port", "folder")
"""A yes to these lasts at least for the turn, in which a check runs many times."""
_OF_A_PROJECT: Final = ("shell", "tool", "git", "read", "write", "port", "folder")


def rules_for(kind: ev.RequestKind, scopes: Sequence[str]) -> list[ev.ProjectRule]:
    """The rules that would cover a question. There are none for egress, or with no scope."""
    kept = scopes if kind in _OF_A_PROJECT else ()
    return [ev.ProjectRule(kind, "" if kind == "git" else scope) for scope in kept]


def _covers(held: ev.ProjectRule, wanted: ev.ProjectRule) -> bool:
    is_below = held.kind in ("read", "write") and wanted.scope.startswith(f"{held.scope}/")
    return held.kind == wanted.kind and (is_below or held.scope == wanted.scope)


class RememberedAnswer(ev.Value, frozen=True):
    request: str
    """Empty, like `agent`, for a folder that the project's rules open to the sandbox."""
    agent: str
    kind: ev.RequestKind
    scope: str
    for_session: bool

    def covers(self, agent: str, kind: ev.RequestKind, scope: str) -> bool:
        held, wanted = ev.ProjectRule(self.kind, self.scope), ev.ProjectRule(kind, scope)
        return agent == self.agent and _covers(held, wanted)

    def repeats(self, rules: Sequence[ev.ProjectRule]) -> bool:
        """Whether one of these rules says the same."""
        return any(rule in rules for rule in rules_for(self.kind, [self.scope]))


class RememberedAnswers(list[RememberedAnswer]):
    """The answers to tools that still hold. Feed it only the events that this process commits."""

    _rules: Sequence[ev.ProjectRule] = ()

    def adopt(self, rules: Sequence[ev.ProjectRule]) -> None:
        """Put a project's rules in force, in place of the earlier ones."""
        self._rules = rules
        folders = (rule.scope for rule in rules if rule.kind == "folder")
        self[:] = [*self.given, *(RememberedAnswer("", "", "folder", at, True) for at in folders)]

    @property
    def given(self) -> list[RememberedAnswer]:
        """The answers that a person gave in this process."""
        return [each for each in self if each.request]

    def apply(self, event: ev.Event, open_requests: Mapping[str, ev.PermissionRequest]) -> None:
        match event:
            case ev.PermissionApproved(request, always=always):
                asked = open_requests[request]
                is_kept = always or asked.kind in _OF_THE_SANDBOX
                scopes = [DAILY_GIT] if asked.kind == "git" else asked.scopes if is_kept else ()
                answer = partial(RememberedAnswer, request, asked.agent)
                self += (answer(asked.kind, each, always) for each in scopes)
                self += (answer("read", each, True) for each in asked.opens)
            case ev.TurnFinished():
                self[:] = (each for each in self if each.for_session)
            case ev.GrantsEnded(agents, cause):
                spared = () if cause in ("revoked", "reload") else _OF_THE_SANDBOX
                self[:] = (a for a in self if a.agent not in agents or a.kind in spared)
            case ev.StartedOver():
                self[:] = [each for each in self if not each.request]
            case ev.ProjectRuleRemoved(_, kind, scope):
                self[:] = [a for a in self if not a.repeats([ev.ProjectRule(kind, scope)])]
            case _:
                pass

    def covering(self, agent: str, kind: ev.RequestKind, scopes: Sequence[str]) -> str | None:
        """The request whose yes covers the first of the scopes, if all of them are covered."""
        found = [next((a.request for a in self if a.covers(agent, kind, s)), None) for s in scopes]
        return found[0] if found and all(found) else None

    def rules_cover(
        self, kind: ev.RequestKind, scopes: Sequence[str], *, has_read_private: bool
    ) -> bool:
        """Whether the project's rules cover a local agent's call."""
        if kind == "shell" and has_read_private:
            return False  # With no sandbox, the command could send on what the model has read.
        wanted = rules_for(kind, scopes)
        return bool(wanted) and all(any(_covers(r, each) for r in self._rules) for each in wanted)
