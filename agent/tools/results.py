"""What a tool call comes to, before it is logged and sent."""

from typing import Final

from msgspec import Struct

from ...events import SaysoError, ToolStatus

# Caught around the work alone: a host that cannot write its log must stop the attempt.
MISHAPS: Final = (SaysoError, OSError, ValueError)


class CallResult(Struct, frozen=True):
    status: ToolStatus
    output: str
    files: tuple[str, ...] = ()


def failure(error: Exception) -> CallResult:
    cause = error.strerror if isinstance(error, OSError) else None
    return CallResult("failed", f"Error: {cause or error}")
