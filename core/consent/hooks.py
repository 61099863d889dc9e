"""What a hook is told and what its answer means, in Claude Code's terms so that its scripts run.

A hook can deny, ask or add a note. It cannot approve, so an `allow` changes nothing.
"""

import re
from collections.abc import Iterable
from typing import Any, Final

import msgspec

from ...events import HookOutcome, HookPoint, Value
from ..text import clip
from .tool_policy import Allow, Ask, Deny, ToolCall

EVENT_NAMES: Final[dict[HookPoint, str]] = {
    "prompt": "UserPromptSubmit",
    "before_tool": "PreToolUse",
    "after_tool": "PostToolUse",
    "before_egress": "PreEgress",
    "turn_end": "Stop",
}
_GUARDS: Final = ("prompt", "before_tool", "before_egress")
"""The points at which a hook that fails counts as a denial."""
_DENIES: Final = 2
_SAID_BYTES: Final = 10_000

_CLAUDE_NAMES: Final = {"write_file": "Write", "glob": "Glob", "skill": "Skill"}
_CLAUDE_NAMES_BY_KIND: Final = {
    "execute": "Bash",
    "edit": "Edit",
    "read": "Read",
    "search": "Grep",
    "fetch": "WebFetch",
}
_CLAUDE_KEYS: Final = {"old": "old_string", "new": "new_string"}


class HookAnswer(Value, frozen=True):
    outcome: HookOutcome = "passed"
    said: str = ""
    """The hook's reason, its note for the model, or why it failed."""
    notice: str = ""
    """What the hook has to say to the person alone."""

    def denies(self, on: HookPoint) -> bool:
        return self.outcome == "denied" or (self.outcome == "failed" and on in _GUARDS)


class _Specific(Value, frozen=True, rename="camel"):
    permission_decision: str | None = None
    permission_decision_reason: str | None = None
    additional_context: str | None = None
    updated_input: Any = None


class _PrintedAnswer(Value, frozen=True, rename="camel"):
    """The JSON object that a hook may print."""

    decision: str | None = None
    reason: str | None = None
    goes_on: bool | None = msgspec.field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    hook_specific_output: _Specific | None = None


def matches(pattern: str, names: Iterable[str]) -> bool:
    """Plain names, with `|` or `,` between them, must match whole. Anything else is a regex."""
    if re.fullmatch(r"[\w|, -]+", pattern):
        listed = re.split(r"[|, ]+", pattern.lower())
        return any(name and name.lower() in listed for name in names)
    return pattern in ("", "*") or any(re.search(pattern, name, re.IGNORECASE) for name in names)


def claude_name(call: ToolCall) -> str:
    """What Claude Code calls the tool."""
    if call.runner == "engine" and (call.tool[:1].isupper() or call.tool.startswith("mcp__")):
        return call.tool
    if "__" in call.tool:
        return f"mcp__{call.tool}"
    return _CLAUDE_NAMES.get(call.tool) or _CLAUDE_NAMES_BY_KIND.get(call.kind, call.tool)


def claude_input(call: ToolCall, path: str | None) -> dict[str, Any]:
    """The call's arguments under Claude Code's keys. `path` is where its file really is."""
    given = msgspec.json.decode(call.arguments or "{}", type=dict[str, Any])
    if call.kind == "execute" and not isinstance(given.get("command"), str):
        return given | {"command": call.text}
    if path is None:
        return given
    renamed = {_CLAUDE_KEYS.get(key, key): value for key, value in given.items()}
    return renamed | {"path" if call.kind == "search" else "file_path": path}


def denied_by_hook(said: str) -> Deny:
    return Deny(f"A hook of the user's denied this. {said}")


def ruling_of(answer: HookAnswer, call: ToolCall) -> Allow | Ask | Deny:
    """What the hooks before a call make of it. The tool policy still has its own say."""
    if answer.outcome == "denied":
        return denied_by_hook(answer.said)
    if answer.outcome == "asked":
        subject = call.text or f"{call.tool} {call.arguments}"
        return Ask("tool", subject, f"A hook of yours wants you to decide. {answer.said}".strip())
    return Allow()


def answer_of(on: HookPoint, exit_code: int, stdout: str, stderr: str) -> HookAnswer:
    stdout, stderr = stdout.strip(), clip(stderr.strip(), _SAID_BYTES)
    if exit_code == _DENIES:
        return HookAnswer("denied", stderr or "It gave no reason.")
    if exit_code:
        return HookAnswer("failed", f"It ended with exit code {exit_code}. {stderr}".strip())
    if not stdout.startswith("{"):
        return HookAnswer(said=clip(stdout, _SAID_BYTES) if on == "prompt" else "")
    try:
        return _meaning(on, msgspec.json.decode(stdout, type=_PrintedAnswer))
    except msgspec.DecodeError as error:
        return HookAnswer("failed", f"Its JSON cannot be read: {error}.")


def _meaning(on: HookPoint, reply: _PrintedAnswer) -> HookAnswer:
    specific, notice = reply.hook_specific_output or _Specific(), reply.system_message or ""
    decision = specific.permission_decision or reply.decision
    reason = specific.permission_decision_reason or reply.reason or reply.stop_reason or ""
    if reply.goes_on is False and on == "turn_end":
        return HookAnswer(notice=notice or reason)
    if decision in ("deny", "block") or reply.goes_on is False:
        return HookAnswer("denied", clip(reason, _SAID_BYTES) or "It gave no reason.", notice)
    if specific.updated_input is not None:
        return HookAnswer("failed", "It changes the call with updatedInput, which is unsupported.")
    if decision == "ask":
        return HookAnswer("asked" if on in _GUARDS[1:] else "denied", reason, notice)
    if decision not in (None, "allow", "approve"):
        return HookAnswer("failed", f"Its decision {decision!r} is unknown.")
    note = clip(specific.additional_context or "", _SAID_BYTES)
    # At the end of a turn, the model can only get a note by going back to work.
    return HookAnswer("denied" if note and on == "turn_end" else "passed", note, notice)


def transcript_of(reply: str) -> bytes:
    """A reply as a line of Claude Code's transcript, which is where older scripts look for it."""
    message = {"role": "assistant", "content": [{"type": "text", "text": reply}]}
    return msgspec.json.encode({"type": "assistant", "message": message}) + b"\n"
