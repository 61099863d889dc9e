"""The private socket through which other processes join a live session."""

import logging

# anyio wakes a Unix socket's reader even if it has just been cancelled. That loses nothing, but
# asyncio would print a traceback.
logging.getLogger("asyncio").addFilter(
    lambda record: not record.getMessage().startswith("Exception in callback Future.set_result(")
)
