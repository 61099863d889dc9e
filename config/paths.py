"""Where sayso keeps its files."""

import os
from pathlib import Path

from msgspec import Struct


class Home(Struct, frozen=True):
    """The user's config file, and the folder of sayso's data."""

    config: Path
    data: Path

    @property
    def sessions(self) -> Path:
        return self.data / "sessions"

    @property
    def pushes(self) -> Path:
        """The folder with a log for each batch that went to a team's archive."""
        return self.data / "pushes"

    @property
    def index(self) -> Path:
        """The cache of what is known of each log, which can be deleted at any time."""
        return self.data / "index"

    @property
    def speeds(self) -> Path:
        """The measured speed of each local model, which can be deleted at any time."""
        return self.data / "speeds"

    @property
    def told(self) -> Path:
        """The digest of the config under which the notice about Claude was last given."""
        return self.data / "told"

    @property
    def run(self) -> Path:
        """The folder for what lasts only as long as a process: sockets and locks."""
        return self.data / "run"

    @property
    def spare_run(self) -> Path:
        """The folder for sockets whose path is too long. Not in TMPDIR, which editors change."""
        return Path(f"/tmp/sayso-{os.getuid()}")

    @property
    def own_paths(self) -> tuple[Path, ...]:
        """sayso's own files, which a command must neither see nor change."""
        return self.config, self.sessions, self.pushes, self.index, self.run, self.spare_run


def find_home() -> Home:
    if given := os.environ.get("SAYSO_HOME"):
        folder = Path(given).expanduser().absolute()
        return Home(folder / "config.toml", folder)

    from platformdirs import user_config_path, user_data_path

    return Home(user_config_path("sayso") / "config.toml", user_data_path("sayso"))
