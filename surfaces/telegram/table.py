"""The `[telegram]` table of the user's config. All else in the file stays as it is."""

import stat
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import tomlkit

from ...config import Settings
from ...config.settings import TelegramSettings
from ...config.toml import ConfigError, Table, convert, read_table
from ...textfile import Document


def current_settings(path: Path) -> TelegramSettings:
    """What the config says already. It need not name a user yet."""
    table = read_table(path).get("telegram", {})
    if isinstance(table, dict):
        table = {_spelling(cast(Table, table), "user_id"): 0} | cast(Table, table)
    settings = convert({"telegram": table}, Settings, path).telegram
    assert settings
    return settings


def save_settings(path: Path, values: Mapping[str, object]) -> None:
    current_settings(path)  # The file may have been edited since.
    target = path.resolve()  # A symlink into a folder of dotfiles stays one.
    try:
        old = Document.load(target) if target.exists() else Document()
        text = old.styled(_with_values(old.shown, values))
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(old.encode(text))
            draft.chmod(stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o600)
            draft.replace(target)
    except OSError as error:
        lines = tomlkit.dumps({"telegram": values})
        raise ConfigError(f"{path}: {error.strerror}. Add this yourself:\n\n{lines}") from error


def _with_values(text: str, values: Mapping[str, object]) -> str:
    document = tomlkit.parse(text)
    if (name := _spelling(document, "telegram")) not in document:
        document[name] = tomlkit.table()
    table = cast(MutableMapping[str, object], document[name])
    for key, value in values.items():
        table[_spelling(table, key)] = value
    return document.as_string()


def _spelling(table: Mapping[str, Any], key: str) -> str:
    return next((found for found in table if found.lower() == key), key)
