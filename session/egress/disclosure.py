"""Logging and redacting what a surface sends off the machine by itself, such as a chat card."""

from functools import partial

from anyio.to_thread import run_sync

from ...core.limits import forbidden
from ...events import ChatSent, Disclose, Receipt, SaysoError
from ...privacy import Redactor
from ..config import LiveConfig
from ..journal import Journal
from ..workspace import Workspace
from .witnesses import Witnesses


async def disclose(
    wish: Disclose,
    surface: str,
    journal: Journal,
    workspace: Workspace,
    config: LiveConfig,
    witnesses: Witnesses,
) -> Receipt:
    await config.tighten()
    if why := forbidden(config.current.policy, wish.destination):
        raise SaysoError(why)
    await witnesses.require()
    if wish.is_reply and journal.state.private_read:  # The model may have put it in any words.
        raise SaysoError("The reply stays on your machine, as a private file was read.")
    refresh = partial(workspace.secrets.refresh, history=wish.is_reply)
    await run_sync(refresh, abandon_on_cancel=True)
    redact = Redactor(workspace.secrets, workspace.keys, workspace.masks).text
    if redact(wish.whole) != wish.whole:
        raise SaysoError("The text stays on your machine, as it holds a secret.")
    text = redact(wish.text)
    async with journal.deciding() as commit:
        if config.current.policy.local_only:
            raise SaysoError("This session is local-only.")
        seq = await commit(ChatSent(surface, wish.destination, len(text.encode()), text))
    await witnesses.require(seq)
    return Receipt(message=text)
