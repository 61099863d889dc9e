"""The scratch folder that aider lives in, and the flags and variables that keep it there."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from .preferences import Preferences

_GIT_VARIABLES: Final = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

_OFF: Final = (
    *("analytics", "check-update", "show-release-notes", "show-model-warnings", "detect-urls"),
    *("auto-commits", "dirty-commits", "gitignore", "auto-lint", "suggest-shell-commands"),
    *("pretty", "fancy-input"),
)
_SWITCHES: Final = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
    # Under `python -m aider`, a copy of the project's numpy.py would be imported.
    "PYTHONSAFEPATH": "1",
    # A path that was wrapped could be taken for its last line.
    "COLUMNS": "100000",
}


@dataclass(frozen=True, slots=True)
class AiderHome:
    """It serves as aider's home while aider looks for settings."""

    home: Path

    @property
    def message(self) -> Path:
        return self.home / "message"

    @property
    def traffic(self) -> Path:
        return self.home / "traffic"

    @property
    def events(self) -> Path:
        return self.home / "events"

    def furnish(self, preferences: Preferences, message: str) -> None:
        self.message.write_bytes(message.encode())
        self.traffic.touch()
        self.events.touch()
        config = {k: v if k == "alias" else v[-1] for k, v in preferences.options.items()}
        (self.home / ".aider.conf.yml").write_text(json.dumps(config))
        # With no fresh table of prices, it downloads one. It then finds its model in litellm's.
        prices = self.home / ".aider/caches/model_prices_and_context_window.json"
        prices.parent.mkdir(parents=True)
        prices.write_text('{"": {}}')

    def arguments(self, preferences: Preferences) -> list[str]:
        options = {
            "message-file": self.message,
            "llm-history-file": self.traffic,
            "analytics-log": self.events,
            "chat-history-file": os.devnull,
            "input-history-file": os.devnull,
            "map-tokens": 0,
            "line-endings": "lf",
            # This takes effect after settings are read, in time for a cloud's credential files.
            "set-env": f"HOME={preferences.home}",
        }
        return [*(f"--no-{name}" for name in _OFF), *(f"--{k}={v}" for k, v in options.items())]

    def variables(self, preferences: Preferences) -> dict[str, str]:
        # `pip install --user` puts aider itself under the real home.
        packages = (
            {"PYTHONUSERBASE": str(preferences.home / ".local")} if sys.platform == "linux" else {}
        )
        folders = dict.fromkeys(("HOME", "TMPDIR"), str(self.home))
        return packages | preferences.env | _SWITCHES | _GIT_VARIABLES | folders
