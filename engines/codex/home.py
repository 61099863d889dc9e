"""What the user's own Codex folder shows: where data will go, and what goes with every request."""

import re
import tomllib
from base64 import urlsafe_b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os.path import realpath
from pathlib import Path
from typing import Any, Final, cast

import msgspec
from msgspec import Struct, field

from ...core.hosts import Address
from ...textfile import read_utf8
from ..program import host_of, settings_in, user_home

_LOGIN_FILE: Final = "auth.json"
_PERSONAL_PLANS: Final = ("free", "go", "plus", "pro", "prolite")


_SYSTEM: Final = Path("/etc/codex")
_BUILT_IN_LOCAL: Final = {"ollama": 11434, "lmstudio": 1234}
_CHATGPT: Final = "https://chatgpt.com/backend-api"
_SETTINGS: Final = "config.toml hooks.json .env AGENTS.md AGENTS.override.md rules prompts plugins"


class _Account(Struct, frozen=True):
    chatgpt_plan_type: str | None = None


class _Claims(Struct, frozen=True):
    account: _Account = field(default=_Account(), name="https://api.openai.com/auth")


class _Tokens(Struct, frozen=True):
    id_token: str


class _CodexLogin(Struct, frozen=True):
    auth_mode: str | None = None
    key: str | None = field(default=None, name="OPENAI_API_KEY")
    tokens: _Tokens | None = None

    @property
    def is_chatgpt(self) -> bool:
        return self.tokens is not None and (self.auth_mode == "chatgpt" or not self.key)

    @property
    def is_workspace(self) -> bool:
        """Whether the login is an organisation's, as any plan that sayso does not know is."""
        if self.tokens:
            with suppress(ValueError):
                _, payload, _ = self.tokens.id_token.split(".")
                claims = msgspec.json.decode(urlsafe_b64decode(f"{payload}=="), type=_Claims)
                return claims.account.chatgpt_plan_type not in (None, *_PERSONAL_PLANS)
        return False


def _read_login(home: Path) -> _CodexLogin:
    """Codex's login, which is empty if its file is missing or holds none."""
    try:
        return msgspec.json.decode((home / _LOGIN_FILE).read_bytes(), type=_CodexLogin)
    except (OSError, ValueError):
        return _CodexLogin()


def login_elsewhere(home: Path) -> Path | None:
    """The ChatGPT login outside Codex's folder that its own file is a link to, if there is one."""
    target = Path(realpath(home / _LOGIN_FILE))
    is_outside = not target.is_relative_to(realpath(home))
    return target if is_outside and _read_login(home).is_chatgpt else None


def codex_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or user_home(env) / ".codex")


def settings_files(env: Mapping[str, str]) -> list[Path]:
    home = codex_home(env)
    skills = home.glob("skills/[!.]*")  # It keeps its own in `skills/.system`.
    shared = user_home(env) / ".agents"
    return [*settings_in(home, _SETTINGS), *home.glob("*.config.toml"), *skills, shared]


def own_instructions(home: Path) -> list[Path]:
    """The user's standing instructions, of which Codex adds the first to every conversation."""
    files = (home / name for name in ("AGENTS.override.md", "AGENTS.md"))
    return [file for file in files if file.is_file() and file.stat().st_size]


class Provider:
    """The model provider that Codex will use, by all the user's settings."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self._env, self._home = env, codex_home(env)
        self._settings = settings = _settings(argv, self._home)
        self.name = settings.get("model_provider", "openai")
        if "--oss" in argv:
            default = settings.get("oss_provider", "ollama")
            self.name = [default, *_values(argv, "--local-provider")][-1]
        self.is_built_in_local = self.name in _BUILT_IN_LOCAL

    def setting(self, key: str) -> str:
        return self._settings.get(key, "")

    @property
    def has_plugins(self) -> bool:
        return any(key.startswith("plugins.") for key in self._settings)

    def trust_in(self, root: Path) -> str:
        """The trust level of the nearest folder that the user's settings give one, or ""."""
        levels = (self.setting(f"projects.{path}.trust_level") for path in (root, *root.parents))
        return next(filter(None, levels), "")

    @property
    def destination(self) -> str:
        is_local = self.is_built_in_local
        name = f"{self.name} on localhost" if is_local else f"the provider {self.name}"
        if self.name == "openai":
            gateway = self._settings.get("chatgpt_base_url")
            name = f"OpenAI or {host_of(gateway)}" if gateway else "OpenAI"
        return f"{host_of(url) if (url := self._given_url) else name}, through Codex"

    @property
    def api(self) -> str:
        if url := self._given_url:
            return url
        if self.is_built_in_local:
            port = self._env.get("CODEX_OSS_PORT") or _BUILT_IN_LOCAL[self.name]
            return f"http://localhost:{port}/v1"
        if self._takes_login:
            return f"{_CHATGPT}/codex" if self.login_hosts else "https://api.openai.com/v1"
        return ""

    @property
    def login_hosts(self) -> tuple[str, ...]:
        """The hosts that renew a ChatGPT login and know its limits, if Codex uses one."""
        if not self._takes_login or self._env.get("CODEX_API_KEY"):
            return ()
        with suppress(ValueError):
            if _read_login(self._home).is_chatgpt:
                account = Address.of(self._settings.get("chatgpt_base_url", _CHATGPT))
                return "auth.openai.com", str(account)
        return ()

    @property
    def may_have_residency(self) -> bool:
        """Whether Codex would look up the region of a ChatGPT workspace, and send requests there.

        It does so only for ChatGPT's own address, and so not for the relay's.
        """
        if not (self.login_hosts and _read_login(self._home).is_workspace):
            return False
        account = self._settings.get("chatgpt_base_url", _CHATGPT)
        return not self._given_url or host_of(self._given_url) == host_of(account)

    @property
    def key_names(self) -> list[str]:
        """The variables from which the provider, or an MCP server, takes a key."""
        own = re.escape(f"model_providers.{self.name}")
        keys = rf"({own}|mcp_servers\..+)\.(env_key|\w*env_vars?|env_http_headers\..+)"
        values = (value for key, value in self._settings.items() if re.fullmatch(keys, key))
        return [name for value in values for name in re.findall(r"\w+", value)]

    @property
    def mcp_servers(self) -> set[str]:
        return {key.split(".")[1] for key in self._settings if key.startswith("mcp_servers.")}

    @property
    def obstacle(self) -> str:
        """Why Codex's traffic cannot pass the relay, or "" if it can."""
        store = self._settings.get("cli_auth_credentials_store", "file")
        has_file = store != "keyring" and (store != "auto" or (self._home / _LOGIN_FILE).exists())
        return "its login is in the keyring" if self._takes_login and not has_file else ""

    @property
    def _takes_login(self) -> bool:
        setting = self._settings.get(f"model_providers.{self.name}.requires_openai_auth")
        return self.name == "openai" or setting == "True"

    @property
    def _given_url(self) -> str | None:
        if self.is_built_in_local:
            return self._env.get("CODEX_OSS_BASE_URL")
        key = "openai_" if self.name == "openai" else f"model_providers.{self.name}."
        return self._settings.get(f"{key}base_url")


def _settings(argv: Sequence[str], home: Path) -> dict[str, str]:
    """Codex's settings by dotted key, from every layer but a project's. A later layer wins."""
    profiles = (home / f"{name}.config.toml" for name in _values(argv, "--profile", "-p"))
    found: dict[str, str] = {}
    for path in (_SYSTEM / "config.toml", home / "config.toml", *profiles):
        found |= _file(path)
    for override in _values(argv, "--config", "-c"):
        key, _, text = map(str.strip, override.partition("="))
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text.strip("\"'")
        found.update(_flatten({key: value}))
    return found | _file(_SYSTEM / "managed_config.toml")


def _file(path: Path) -> dict[str, str]:
    """One settings file by dotted key. A bad one is empty, as Codex itself refuses it."""
    try:
        return dict(_flatten(tomllib.loads(read_utf8(path))))
    except (OSError, ValueError):
        return {}


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(cast("dict[str, Any]", value), f"{prefix}{key}.")
        else:
            yield prefix + key, str(value)


def _values(argv: Sequence[str], long: str, short: str | None = None) -> Iterator[str]:
    words = iter(argv[1:])
    for word in words:
        if word in (long, short):
            yield next(words, "")
        elif word.startswith(f"{long}="):
            yield word.removeprefix(f"{long}=")
        elif short and word.startswith(short):
            yield word.removeprefix(short).removeprefix("=")
