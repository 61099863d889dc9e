"""Turning an exception into a message, where a session has to outlive it."""

from typing import cast

from ..events import SaysoError


def first_cause(error: BaseException) -> BaseException:
    """The first exception inside any groups that task groups wrapped it in."""
    while isinstance(error, BaseExceptionGroup):
        error = cast(BaseExceptionGroup[BaseException], error).exceptions[0]
    return error


def describe(error: BaseException) -> str:
    cause = first_cause(error)
    text = str(cause) if isinstance(cause, SaysoError) else f"{type(cause).__name__}: {cause}"
    return text.encode(errors="replace").decode()
