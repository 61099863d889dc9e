"""Finding out who the person is on Telegram: they send the bot a code that only they can see."""

import secrets
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from typing import Final, cast

import anyio
import tomlkit
from msgspec.structs import replace

from ...config import Home, Settings
from ...config.editing import rewrite, spelling
from ...config.settings import TelegramSettings
from ...config.toml import ConfigError, Table, convert, read_table
from ...core.text import one_line, printable
from ...events import SaysoError
from .api import Api, TelegramTimeouts, TelegramUser
from .peers import Messaged, PeerCall, PeerReply, Peers
from .poller import listening

_CODE_LIFE_S: Final = 600
_CHOICES: Final = """
Telegram can read all that is in this chat. Two settings under [telegram] say how much that is:
  detail = "{detail}"   With "minimal", cards hold no prompt, code or path. With "full", they hold
      commands and paths, and replies come too. (--detail)
  prompts = {prompts}   With true, what you write there prompts and steers sayso. So can whoever
      gets into your Telegram account. (--prompts)
`sayso replay ledger` shows what went there."""


async def pair(
    home: Home,
    tell: Callable[[str], None],
    *,
    api_url: str | None,
    token_env: str | None,
    prompts: bool | None = None,
    detail: str | None = None,
) -> None:
    """Pair a Telegram account, and save it in the config. Others may be polling the bot."""
    given = {"api_url": api_url, "token_env": token_env, "prompts": prompts, "detail": detail}
    changes = {key: value for key, value in given.items() if value is not None}
    settings = replace(current_settings(home.config), **changes)
    api = Api(settings, TelegramTimeouts())
    async with api.connected():
        bot = printable((await api.call("getMe", TelegramUser)).username)
        pairing = _Pairing(
            bot, tell, lambda user: save_settings(home.config, {"user_id": user, **changes})
        )
        peers = Peers(home, api.bot_key, api.timeouts.peer)
        async with listening(api, peers, pairing.handle, pairing.report):
            with anyio.move_on_after(_CODE_LIFE_S):
                await pairing.settled.wait()
    if isinstance(outcome := pairing.outcome, SaysoError):
        raise outcome
    name = one_line(printable(outcome.name))
    tell(f"Paired with {name} (user {outcome.sender}), and saved in {home.config}.")
    tell(f"Sessions that start from now on, with {settings.token_env} set, ask there too.")
    tell(_CHOICES.format(detail=settings.detail, prompts=str(settings.prompts).lower()))


class _Pairing:
    def __init__(self, bot: str, tell: Callable[[str], None], save: Callable[[int], None]) -> None:
        self.settled = anyio.Event()
        self.outcome: Messaged | SaysoError = SaysoError(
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
                f"Within {_CODE_LIFE_S // 60} minutes, open https://t.me/{bot}?start={code} and"
                f" press Start,\nor send @{bot} this code in a private chat:\n\n    {code}\n"
            )

    async def handle(self, call: PeerCall) -> PeerReply | None:
        if self.settled.is_set() or not isinstance(call, Messaged):
            return None
        if self._code not in call.text.lower().split():
            return None
        try:
            self._save(call.sender)
        except SaysoError as error:
            self._settle(error)
            return PeerReply("Pairing failed. Your terminal says why.")
        self._settle(call)
        return PeerReply("Paired. sayso will ask you here.")

    def _settle(self, outcome: Messaged | SaysoError) -> None:
        if not self.settled.is_set():
            self.outcome = outcome
            self.settled.set()


def current_settings(path: Path) -> TelegramSettings:
    """The config's `[telegram]` table, which need not name a user yet."""
    table = read_table(path).get("telegram", {})
    if isinstance(table, dict):
        table = {spelling(cast(Table, table), "user_id"): 0} | cast(Table, table)
    settings = convert({"telegram": table}, Settings, path).telegram
    assert settings
    return settings


def save_settings(path: Path, values: Mapping[str, object]) -> None:
    """Set these values in the `[telegram]` table. All else in the file stays as it is."""
    current_settings(path)  # The file may have been edited since.
    try:
        rewrite(path, lambda text: _with_values(text, values))
    except OSError as error:
        lines = tomlkit.dumps({"telegram": values})
        raise ConfigError(f"{path}: {error.strerror}. Add this yourself:\n\n{lines}") from error


def _with_values(text: str, values: Mapping[str, object]) -> str:
    document = tomlkit.parse(text)
    if (name := spelling(document, "telegram")) not in document:
        document[name] = tomlkit.table()
    table = cast(MutableMapping[str, object], document[name])
    for key, value in values.items():
        table[spelling(table, key)] = value
    return document.as_string()
