"""Finding out who the person is on Telegram: they send the bot a code that only they can see."""

import secrets
from collections.abc import Callable
from typing import Final

import anyio
from msgspec.structs import replace

from ...config import Home
from ...core.text import one_line, printable
from ...events import SaysoError
from .api import Api, Timeouts
from .objects import User
from .peers import Call, Peers, Reply, Said
from .poller import listening
from .table import current_settings, save_settings

CODE_LIFE_S: Final = 600


async def pair(
    home: Home, tell: Callable[[str], None], *, api_url: str | None, token_env: str | None
) -> None:
    """Pair, and write the result to the user's config. Other processes may be polling meanwhile."""
    given = {"api_url": api_url, "token_env": token_env}
    changes = {key: value for key, value in given.items() if value is not None}
    settings = replace(current_settings(home.config), **changes)
    api = Api(settings, Timeouts())
    async with api.connected():
        bot = printable((await api.call("getMe", User)).username)
        pairing = _Pairing(
            bot, tell, lambda user: save_settings(home.config, {"user_id": user, **changes})
        )
        peers = Peers(home, api.bot_key, api.patience.peer)
        async with listening(api, peers, pairing.handle, pairing.report):
            with anyio.move_on_after(CODE_LIFE_S):
                await pairing.settled.wait()
    if isinstance(outcome := pairing.outcome, SaysoError):
        raise outcome
    name = one_line(printable(outcome.name))
    tell(f"Paired with {name} (user {outcome.sender}), and saved in {home.config}.")
    tell(f"Sessions that start from now on, with {settings.token_env} set, ask there too.")


class _Pairing:
    def __init__(self, bot: str, tell: Callable[[str], None], save: Callable[[int], None]) -> None:
        self.settled = anyio.Event()
        self.outcome: Said | SaysoError = SaysoError(
            "The code did not arrive in time. Run this again for a new one."
        )
        self._bot = bot
        self._tell = tell
        self._save = save
        self._code: str | None = None

    async def report(self, trouble: str) -> None:
        if trouble:
            self._settle(SaysoError(f"Cannot pair. {trouble}"))
        elif self._code is None:
            bot, code = self._bot, secrets.token_hex(6)
            self._code = code
            self._tell(
                f"Within {CODE_LIFE_S // 60} minutes, open https://t.me/{bot}?start={code} and"
                f" press Start,\nor send @{bot} this code in a private chat:\n\n    {code}\n"
            )

    async def handle(self, call: Call) -> Reply | None:
        if self.settled.is_set() or not isinstance(call, Said):
            return None
        if self._code not in call.text.lower().split():
            return None
        try:
            self._save(call.sender)
        except SaysoError as error:
            self._settle(error)
            return Reply("Pairing failed. Your terminal says why.")
        self._settle(call)
        return Reply("Paired. sayso will ask you here.")

    def _settle(self, outcome: Said | SaysoError) -> None:
        if not self.settled.is_set():
            self.outcome = outcome
            self.settled.set()
