"""ACP's `authMethods`. sayso has no account, so what stands in for a login is getting a model."""

import sys
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from ...config import Home
from ...wire import acp
from ...wire.framing import Code, RpcError
from ...wire.shapes import Empty

_OLDER_FORM: Final = "terminal-auth"
"""The `_meta` key under which editors ran a command before the protocol had `terminal` methods."""
_CHECK: Final = acp.AuthMethod(
    id="configured",
    name="Use the model that is set up",
    description="sayso needs no account. This checks that it has a model: `sayso init` finds one.",
)
_INIT: Final = acp.AuthMethod(
    id="init",
    name="Set up sayso",
    description="Run `sayso init`, which finds a local model or offers to download one.",
)


def auth_methods(client: acp.ClientCapabilities) -> tuple[acp.AuthMethod, ...]:
    if client.auth.terminal:
        # Some editors put these arguments after `acp`, and others in its place. Both work.
        return _CHECK, replace(_INIT, type="terminal", args=("init",))
    if client.meta.get(_OLDER_FORM):
        # With -P, a folder named sayso in the editor's project is not what runs.
        args = ["-P", "-m", "sayso", "acp", "init"]
        run = {"label": _INIT.name, "command": sys.executable, "args": args}
        return _CHECK, replace(_INIT, meta={_OLDER_FORM: run})
    return (_CHECK,)


async def authenticate(home: Home, params: acp.Authenticate) -> Empty:
    """Succeed unless there is no model, and no agent that the user chose to stand in for one."""
    from ...session.config import NO_MODEL, find_config  # Heavy, and `initialize` should not wait.

    if params.method_id not in (_CHECK.id, _INIT.id):
        raise RpcError(Code.INVALID_PARAMS, f"The method must be {_CHECK.id!r}.")
    config = await find_config(home, Path.home())
    if NO_MODEL in config.warnings and config.policy.implicit:
        raise RpcError(Code.AUTH_REQUIRED, NO_MODEL)
    return Empty()
