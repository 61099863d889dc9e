"""The part of the user's own aider settings that sayso passes on: models, keys and addresses.

aider has no way to switch off a setting such as `yes-always`, `load` or `lint` once a file has
switched it on. So it is never shown the user's files, only what is picked from them here.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Final, TypeVar

import msgspec

from ...config.agents import AiderAgent
from ...events import SaysoError
from ...textfile import read_utf8
from ..program import BASE_URLS, environment, host_of, user_home

_T = TypeVar("_T")

_VARIABLES: Final = {
    "openai-api-key": "OPENAI_API_KEY",
    "anthropic-api-key": "ANTHROPIC_API_KEY",
    "openai-api-base": "OPENAI_API_BASE",
    "openai-api-type": "OPENAI_API_TYPE",
    "openai-api-version": "OPENAI_API_VERSION",
    "openai-organization-id": "OPENAI_ORGANIZATION",
}
_FILES: Final = ("model-settings-file", "model-metadata-file")
_PASSED_ON: Final = (
    *_VARIABLES,
    *_FILES,
    *("set-env", "api-key", "model", "alias", "edit-format", "reasoning-effort"),
    *("thinking-tokens", "timeout", "verify-ssl", "cache-prompts", "stream", "chat-language"),
)
# The `patch` format moves files without asking, and `architect` brings in a second model.
_EDIT_FORMATS: Final = ("diff", "diff-fenced", "udiff", "udiff-simple", "whole")
_ASSIGNMENT: Final = re.compile(
    r"""^ *(?:export +)?(?P<name>\w+) *= *(?P<quote>["']?)(?P<value>.*?)(?P=quote)(?: +#.*)? *$""",
    re.MULTILINE,
)

_MODEL_SETTINGS: Final = ".aider.model.settings.yml"
_BASE_URLS: Final = BASE_URLS | {
    "anthropic": BASE_URLS["anthropic"].removesuffix("/v1"),
    "gemini": BASE_URLS["google"],
    "ollama": "http://127.0.0.1:11434",
}
_DEFAULT_PROVIDERS: Final = ("openrouter", "anthropic", "deepseek", "openai", "gemini")
"""The providers that aider tries when given no model: it takes the first with a key."""
_SHORT_NAMES: Final = {
    "anthropic": ("claude", "sonnet", "haiku", "opus"),
    "openai": ("gpt", "chatgpt", "o1", "o3", "o4", "3", "4"),
    "deepseek": ("deepseek", "r1"),
    "gemini": ("gemini", "flash"),
}


class _Extra(msgspec.Struct):
    api_base: str | None = None
    base_url: str | None = None


class _ModelSettings(msgspec.Struct):
    name: str
    extra_params: _Extra | None = None


@dataclass(frozen=True, slots=True)
class Preferences:
    """The models, keys and addresses that sayso picked from the user's aider settings."""

    home: Path
    options: dict[str, list[str]]
    """The options by aider's names. The last value of each counts, or all for a list."""
    env: dict[str, str]

    @property
    def destination(self) -> str:
        if url := self.fixed_url or self._given_url:
            return host_of(url)
        return self.provider or f"the provider of {self._model or 'its default model'}"

    @property
    def provider(self) -> str:
        if "/" in (model := self._model):
            return model.partition("/")[0]
        if model:
            return next((p for p, names in _SHORT_NAMES.items() if model.startswith(names)), "")
        return next((p for p in _DEFAULT_PROVIDERS if self._variable(f"{p.upper()}_API_KEY")), "")

    @property
    def prefix(self) -> str:
        """The prefix of the provider's environment variables, such as OPENAI."""
        return self.provider.upper().removesuffix("_CHAT")

    @property
    def api(self) -> str:
        """The model's base URL, if it is known and the `url_names` variables can replace it."""
        return "" if self.fixed_url else self._given_url or _BASE_URLS.get(self.prefix.lower(), "")

    @property
    def url_names(self) -> tuple[str, str]:
        return f"{self.prefix}_BASE_URL", f"{self.prefix}_API_BASE"

    @property
    def files(self) -> list[Path]:
        """The files about models that aider reads by itself."""
        own = (self.home / name for name in (_MODEL_SETTINGS, ".aider.model.metadata.json"))
        return [*own, *(Path(self.options[name][-1]) for name in _FILES if name in self.options)]

    @property
    def fixed_url(self) -> str | None:
        """A base URL from the model's own settings, which no variable can move."""
        files = [self.home / _MODEL_SETTINGS, *self.options.get(_FILES[0], [])[-1:]]
        extras = {
            entry.name: entry.extra_params or _Extra()
            for file in files
            for entry in _load(Path(file), list[_ModelSettings]) or []
        }
        found = (extras[name] for name in ("aider/extra_params", self._model) if name in extras)
        return next(filter(None, (extra.base_url or extra.api_base for extra in found)), None)

    @property
    def _given_url(self) -> str | None:
        return self._variable(*self.url_names)

    @property
    def _model(self) -> str:
        given = self.options.get("model", [""])[-1]
        return dict(_pairs(self.options.get("alias", []), ":")).get(given, given)

    def _variable(self, *names: str) -> str | None:
        return next(filter(None, map(self.env.get, names)), None)


def gather(agent: AiderAgent, base: Mapping[str, str] = os.environ) -> Preferences:
    """Read the user's aider settings, ranked as aider does: config file, variables, flags."""
    home = user_home(environment(agent, base))
    env = {**base, **_dotenv(home / ".aider/oauth-keys.env"), **_dotenv(home / ".env"), **agent.env}
    config = _load(home / ".aider.conf.yml", dict[str, Any]) or {}
    options: dict[str, list[str]] = {}
    for name in _PASSED_ON:
        value = env.get(f"AIDER_{name.upper().replace('-', '_')}", config.get(name))
        if value not in (None, "", []):
            options[name] = _words(value)
    options |= _flags(split_command(agent)[1])
    if agent.model:
        options["model"] = [agent.model]

    env |= _pairs(options.pop("set-env", []), "=")
    env |= {f"{p.upper()}_API_KEY": key for p, key in _pairs(options.pop("api-key", []), "=")}
    env |= {var: options.pop(name)[-1] for name, var in _VARIABLES.items() if name in options}
    for name in options.keys() & _FILES:
        options[name] = [str(home / options[name][-1].removeprefix("~/"))]
    if options.get("edit-format", [""])[-1] not in _EDIT_FORMATS:
        options.pop("edit-format", None)
    kept = {name: value for name, value in env.items() if not name.startswith(("AIDER_", "GIT_"))}
    return Preferences(home, options, kept)


def split_command(agent: AiderAgent) -> tuple[Sequence[str], Sequence[str]]:
    """The words that start aider, such as `uvx --from aider-chat aider`, and its own flags."""
    argv = agent.argv
    names = (at for at, word in enumerate(argv) if PurePath(word).name in ("aider", "aider-chat"))
    end = max(names, default=0) + 1
    return argv[:end], argv[end:]


def _flags(words: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    rest = iter(words)
    for word in rest:
        flag, _, value = word.partition("=")
        name = flag.removeprefix("--")
        if (switch := name.removeprefix("no-")) in ("stream", "verify-ssl", "cache-prompts"):
            name, value = switch, str(switch == name)
        if name not in _PASSED_ON or not (value := value or next(rest, "")):
            raise SaysoError(
                f"sayso cannot run aider with {flag}. Take it out of the agent's `command`, "
                "which may only choose a model, its keys and its address."
            )
        found.setdefault(name, []).append(value)
    return found


def _words(value: object) -> list[str]:
    values = msgspec.convert(value, list[object]) if isinstance(value, list) else [value]
    return list(map(str, values))


def _pairs(words: Sequence[str], separator: str) -> Iterator[tuple[str, str]]:
    for word in words:
        name, _, value = word.partition(separator)
        yield name.strip(), value.strip()


def _dotenv(path: Path) -> dict[str, str]:
    """The one-line assignments of a .env file. `${NAME}` is not expanded."""
    try:
        text = read_utf8(path) if path.is_file() else ""
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from None
    return {found["name"]: found["value"] for found in _ASSIGNMENT.finditer(text)}


def _load(path: Path, shape: type[_T]) -> _T | None:
    try:
        found = msgspec.yaml.decode(path.read_bytes())
        return None if found is None else msgspec.convert(found, shape)
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> SaysoError:
    # A parser's message goes on to quote the line, which can hold a key.
    cause = str(error).partition("\n")[0]
    return SaysoError(f"aider's settings in {path} cannot be read ({cause}). Correct that file.")
