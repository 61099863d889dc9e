"""What a surface sends off the machine by itself, such as a card in a chat. It is logged first."""

from functools import partial

from anyio.to_thread import run_sync

from ..events import ChatSent, Disclose, Receipt, SaysoError
from ..privacy import Redactor
from .services import Services


async def disclose(services: Services, surface: str, wish: Disclose) -> Receipt:
    workspace, journal, text = services.workspace, services.journal, wish.text
    await services.tighten()
    if wish.is_reply:
        if journal.state.private_read:  # The model may have put it in any words.
            raise SaysoError("The reply stays on your machine, as a private file was read.")
        await run_sync(partial(workspace.secrets.refresh, history=True), abandon_on_cancel=True)
        text = Redactor(workspace.secrets, workspace.keys).text(text)
    async with journal.deciding() as commit:
        if services.config.policy.local_only:
            raise SaysoError("This session is local-only.")
        await commit(ChatSent(surface, wish.destination, len(text.encode()), text))
    return Receipt(message=text)
