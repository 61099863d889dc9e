"""The private socket through which other processes join a live session."""

import logging
from asyncio import InvalidStateError


def _matters(record: logging.LogRecord) -> bool:
    """Drops asyncio's report that anyio woke a cancelled socket reader, which loses nothing."""
    is_wake_up = record.getMessage().startswith("Exception in callback Future.set_result(")
    return not (is_wake_up and record.exc_info and record.exc_info[0] is InvalidStateError)


logging.getLogger("asyncio").addFilter(_matters)
