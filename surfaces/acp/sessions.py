"""The stored sessions, a page at a time."""

import re
from itertools import islice
from os.path import realpath
from typing import Final

from ...config import Home
from ...core.text import printable
from ...session import directory
from ...wire import acp
from ...wire.errors import Code, RpcError

PAGE_SIZE: Final = 50


def page(home: Home, params: acp.ListSessions) -> acp.SessionList:
    """Newest first. A session whose content was erased has no folder to show, and is left out."""
    if not re.fullmatch("[0-9]{0,9}", params.cursor or ""):
        raise RpcError(Code.INVALID_PARAMS, "That cursor is not from sayso. List again without it.")
    start = int(params.cursor or 0)
    try:
        folder = params.cwd and realpath(params.cwd)
    except ValueError as error:
        message = f"cwd must be the path of a folder, and {params.cwd!r} is not."
        raise RpcError(Code.INVALID_PARAMS, message) from error
    sessions = (
        acp.SessionInfo(e.session, e.workspace, printable(e.title) or None, e.updated)
        for e in directory.entries(home)
        if e.workspace and (not folder or e.workspace == folder)
    )
    found = tuple(islice(sessions, start, start + PAGE_SIZE + 1))
    more = len(found) > PAGE_SIZE
    return acp.SessionList(found[:PAGE_SIZE], str(start + PAGE_SIZE) if more else None)
