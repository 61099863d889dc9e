"""What the user's own Codex folder shows: where data will go, and what goes with every request."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, cast

from ...textfile import read_utf8
from ..program import host_of

_SYSTEM: Final = Path("/etc/codex")
_BUILT_IN_LOCAL: Final = ("ollama", "lmstudio")


def codex_home(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"))


def own_instructions(home: Path) -> Path | None:
    """The user's standing instructions, which Codex adds to every conversation."""
    files = (home / name for name in ("AGENTS.override.md", "AGENTS.md"))
    return next((file for file in files if file.is_file() and file.stat().st_size), None)


def destination(argv: Sequence[str], env: Mapping[str, str]) -> str:
    settings = _settings(argv, codex_home(env))
    provider = settings.get("model_provider", "openai")
    if "--oss" in argv:
        provider = [settings.get("oss_provider", "ollama"), *_values(argv, "--local-provider")][-1]
    if provider == "openai":
        name, url = "OpenAI", settings.get("openai_base_url")
        if gateway := settings.get("chatgpt_base_url"):
            name = f"OpenAI or {host_of(gateway)}"
    elif provider in _BUILT_IN_LOCAL:
        name, url = f"{provider} on localhost", env.get("CODEX_OSS_BASE_URL")
    else:
        name, url = f"the provider {provider}", settings.get(f"model_providers.{provider}.base_url")
    return f"{host_of(url) if url else name}, through Codex"


def _settings(argv: Sequence[str], home: Path) -> dict[str, str]:
    """Every layer but a project's, by dotted key. A later layer wins."""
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
    """Codex refuses to start on a file that is not valid, and says why."""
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
