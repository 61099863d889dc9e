"""Everything that a session's log can say. The events are defined in the `*_events` modules.

The tags and field names are the stored format: add to them, but never rename or retype one.
"""

from typing import Any, TypeAlias

from . import consent_events, session_events, work_events
from .values import EventBase

Event: TypeAlias = (
    session_events.SessionStarted
    | session_events.SessionResumed
    | session_events.SessionForked
    | session_events.TurnInherited
    | session_events.SettingsReloaded
    | session_events.Pinned
    | session_events.ModelChosen
    | session_events.ModeSet
    | session_events.Condensed
    | session_events.MessageQueued
    | session_events.MessageWithdrawn
    | session_events.CommandStarted
    | session_events.CommandFinished
    | session_events.TaskSet
    | session_events.StartedOver
    | session_events.Rewound
    | session_events.Warned
    | session_events.ContentErased
    | session_events.RouteDecided
    | session_events.StickyStarted
    | session_events.AgentInspected
    | session_events.CandidateSkipped
    | session_events.Fallback
    | consent_events.PermissionRequest
    | consent_events.PermissionApproved
    | consent_events.PermissionDenied
    | consent_events.AnswerReused
    | consent_events.ProjectRuleAdded
    | consent_events.ProjectRuleUsed
    | consent_events.ProjectRuleRemoved
    | consent_events.AnswerIgnored
    | consent_events.GrantsEnded
    | consent_events.PrivateRead
    | consent_events.EgressStarted
    | consent_events.EgressContinued
    | consent_events.HostChosen
    | consent_events.RequestSent
    | consent_events.RequestStopped
    | consent_events.TunnelOpened
    | consent_events.TunnelSent
    | consent_events.ChatSent
    | consent_events.ArchiveJoined
    | consent_events.ArchivePushed
    | work_events.TurnStarted
    | work_events.AttemptStarted
    | work_events.ThreadOpened
    | work_events.FaultTraced
    | work_events.EvidenceShown
    | work_events.ModelTold
    | work_events.PatchTried
    | work_events.Steered
    | work_events.GitOpened
    | work_events.JobStarted
    | work_events.PortOpened
    | work_events.SandboxDenied
    | work_events.JobEnded
    | work_events.Replied
    | work_events.ToolStarted
    | work_events.ToolFinished
    | work_events.HookRan
    | work_events.InlineCommandRan
    | work_events.WriteIntended
    | work_events.NothingChanged
    | work_events.FilesChanged
    | work_events.MoveStarted
    | work_events.ControlEnded
    | work_events.EditsHeld
    | work_events.MergedBack
    | work_events.UsageReported
    | work_events.Compacted
    | work_events.CheckFinished
    | work_events.AttemptFinished
    | work_events.RolledBack
    | work_events.EditsKept
    | work_events.TryRolledBack
    | work_events.Undone
    | work_events.Restored
    | work_events.DeclineNote
    | work_events.TurnFinished
)


class Unknown(EventBase, frozen=True, tag="unknown"):
    """An event from a later version. It verifies, is shown raw, and changes no state."""

    name: str
    fields: dict[str, Any]


class Record(EventBase, frozen=True, tag="record"):
    """An event in its place in the log."""

    seq: int
    at: str
    """When the event was logged, in UTC and ISO 8601."""
    turn: int
    """The turn that the event belongs to, counted from 1; 0 outside any turn."""
    event: Event | Unknown
    erased: bool = False
    """The event had content, which is gone or was left out."""
