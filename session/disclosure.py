"""What a surface sends off the machine by itself, such as a card in a chat. It is logged first."""

from functools import partial

from anyio.to_thread import run_sync

from ..core.limits import forbidden
from ..events import ChatSent, Disclose, Receipt, SaysoError
from ..privacy import Redactor
from .services import Services


async def disclose(services: Services, surface: str, wish: Disclose) -> Receipt:
    workspace, journal = services.workspace, services.journal
    await services.tighten()
    if why := forbidden(services.config.policy, wish.destination):
        raise SaysoError(why)
    await services.witnesses.require()
    if wish.is_reply and journal.state.private_read:  # The model may have put it in any words.
        raise SaysoError("The reply stays on your machine, as a private file was read.")
    refresh = partial(workspace.secrets.refresh, history=wish.is_reply)
    await run_sync(refresh, abandon_on_cancel=True)
    redact = Redactor(workspace.secrets, workspace.keys, workspace.masks).text
    if redact(wish.whole) != wish.whole:
        raise SaysoError("The text stays on your machine, as it holds a secret.")
    text = redact(wish.text)
    async with journal.deciding() as commit:
        if services.config.policy.local_only:
            raise SaysoError("This session is local-only.")
        seq = await commit(ChatSent(surface, wish.destination, len(text.encode()), text))
    await services.witnesses.require(seq)
    return Receipt(message=text)
