"""The answers to tools' questions that last: for the session, or to the end of the turn.

Like approvals, they live in memory alone, and whatever ends an agent's grants ends them.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Final

from ... import events as ev
from ..words.wording import DAILY_GIT

_OF_THE_SANDBOX: Final = ("port", "folder")
"""A yes to these lasts at least for the turn, in which a check runs many times."""


class RememberedAnswer(ev.Value, frozen=True):
    request: str
    agent: str
    kind: ev.RequestKind
    scope: str
    for_session: bool

    def covers(self, agent: str, kind: ev.RequestKind, scope: str) -> bool:
        is_below = kind in ("read", "write") and scope.startswith(f"{self.scope}/")
        return (agent, kind) == (self.agent, self.kind) and (is_below or scope == self.scope)


class RememberedAnswers(list[RememberedAnswer]):
    """The answers to tools that still hold. Feed it only the events that this process commits."""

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
                self.clear()
            case _:
                pass

    def covering(self, agent: str, kind: ev.RequestKind, scopes: Sequence[str]) -> str | None:
        """The request whose yes covers the first of the scopes, if all of them are covered."""
        found = [next((a.request for a in self if a.covers(agent, kind, s)), None) for s in scopes]
        return found[0] if found and all(found) else None
