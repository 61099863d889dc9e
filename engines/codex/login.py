"""Codex's stored login: what kind it is, and where it really lies."""

from base64 import urlsafe_b64decode
from contextlib import suppress
from os.path import realpath
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct, field

_FILE: Final = "auth.json"
_PERSONAL_PLANS: Final = ("free", "go", "plus", "pro", "prolite")


class _Account(Struct, frozen=True):
    chatgpt_plan_type: str | None = None


class _Claims(Struct, frozen=True):
    account: _Account = field(default=_Account(), name="https://api.openai.com/auth")


class _Tokens(Struct, frozen=True):
    id_token: str


class Login(Struct, frozen=True):
    auth_mode: str | None = None
    key: str | None = field(default=None, name="OPENAI_API_KEY")
    tokens: _Tokens | None = None

    @property
    def is_chatgpt(self) -> bool:
        return self.tokens is not None and (self.auth_mode == "chatgpt" or not self.key)

    @property
    def is_workspace(self) -> bool:
        """Whether it is an organisation's, as a plan that sayso does not know is taken to be."""
        if self.tokens:
            with suppress(ValueError):
                _, payload, _ = self.tokens.id_token.split(".")
                claims = msgspec.json.decode(urlsafe_b64decode(f"{payload}=="), type=_Claims)
                return claims.account.chatgpt_plan_type not in (None, *_PERSONAL_PLANS)
        return False


def read_login(home: Path) -> Login:
    """An empty one, if the file is missing or holds no login."""
    try:
        return msgspec.json.decode((home / _FILE).read_bytes(), type=Login)
    except (OSError, ValueError):
        return Login()


def login_elsewhere(home: Path) -> Path | None:
    """The ChatGPT login outside Codex's folder that its own file is a link to, if there is one."""
    target = Path(realpath(home / _FILE))
    is_outside = not target.is_relative_to(realpath(home))
    return target if is_outside and read_login(home).is_chatgpt else None
