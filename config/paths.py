"""Where sayso keeps its files."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Home:
    config: Path
    data: Path

    @property
    def sessions(self) -> Path:
        return self.data / "sessions"

    @property
    def run(self) -> Path:
        """For what lasts only as long as a process: sockets and locks."""
        return self.data / "run"


def find_home() -> Home:
    if given := os.environ.get("SAYSO_HOME"):
        folder = Path(given).expanduser().absolute()
        return Home(folder / "config.toml", folder)

    from platformdirs import user_config_path, user_data_path

    return Home(user_config_path("sayso") / "config.toml", user_data_path("sayso"))
