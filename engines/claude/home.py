"""The user's own Claude folder: where data will go, what goes with it, and the transcripts."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from glob import escape
from io import BytesIO
from pathlib import Path
from typing import Any, Final, Self

import msgspec
from msgspec.structs import replace

from ...textfile import read_utf8
from ...workspace.whole import write_whole
from .. import agent_folder
from ..agent_folder import find_record
from ..base import ProgramRequirements
from ..program import host_of, settings_in, through_cloud, user_home

_PROVIDERS: Final = {
    "BEDROCK": "Amazon Bedrock",
    "VERTEX": "Google Vertex AI",
    "FOUNDRY": "Microsoft Foundry",
}
NO_PROVIDER: Final = {f"CLAUDE_CODE_USE_{name}": "0" for name in _PROVIDERS}
_TRUE: Final = ("1", "true", "yes", "on")
_KEYS: Final = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_LOGIN_HOSTS: Final = ("api.anthropic.com", "platform.claude.com")
_SETTINGS: Final = """
    settings.json settings.local.json keybindings.json .claude.json CLAUDE.md
    rules commands agents skills plugins hooks scripts output-styles local
"""
_OF_OTHER_WORK: Final = ("projects", "githubRepoPaths")
_ANSWERS: Final = """
    lastOnboardingVersion lastReleaseNotesSeen theme customApiKeyResponses oauthAccount userID
    enabledMcpjsonServers disabledMcpjsonServers disabledMcpServers
"""
"""With its switches, what an account keeps of its dialogs. The rest can quote a prompt."""
_ADDED: Final = {"CLAUDE.md": "", "rules": "", "skills": "the list of ", "agents": "the list of "}


class _TranscriptLine(msgspec.Struct):
    type: str = ""
    cost_usd: float = msgspec.field(default=0, name="totalCostUSD")


def find_transcript(folder: Path, thread: str) -> Path | None:
    # A project's folder is named after its path, by rules that differ between versions.
    return find_record(folder, f"projects/*/{escape(thread)}.jsonl")


def cost_so_far(folder: Path, thread: str) -> float:
    """The cost in a conversation's transcript, from which Claude Code counts on if resumed."""
    costs = [entry.cost_usd for entry in _entries(folder, thread) if entry.type == "cost-state"]
    return costs[-1] if costs else 0


def final_cost(folder: Path, thread: str, before_usd: float) -> float | None:
    """The new total cost that Claude Code noted after the model's last word, if it did."""
    cost_usd = None
    for entry in _entries(folder, thread):
        if entry.type in ("cost-state", "assistant"):
            cost_usd = entry.cost_usd
    return cost_usd if cost_usd and cost_usd != before_usd else None


def _entries(folder: Path, thread: str) -> Iterator[_TranscriptLine]:
    if path := find_transcript(folder, thread):
        with suppress(OSError), path.open("rb") as lines:
            for line in lines:
                with suppress(msgspec.DecodeError):
                    yield msgspec.json.decode(line, type=_TranscriptLine)


def _read_account(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """An account file less what it tells of projects, and those by their folders."""
    try:
        found = msgspec.json.decode(read_utf8(path, "replace"), type=dict[str, Any])
    except (OSError, msgspec.DecodeError):
        return {}, {}
    own = {key: value for key, value in found.items() if key not in _OF_OTHER_WORK}
    try:
        return own, msgspec.convert(found.get("projects"), dict[str, dict[str, Any]])
    except msgspec.ValidationError:
        return own, {}


def _write_account(path: Path, account: Mapping[str, object]) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_whole(path, BytesIO(msgspec.json.encode(account)), stat.S_IFREG | 0o600)


def _answers(table: Mapping[str, Any], *more: str) -> dict[str, Any]:
    names = (*_ANSWERS.split(), *more)
    return {key: value for key, value in table.items() if value is True or key in names}


def _filled(table: dict[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """A table, with what it lacks or leaves empty taken from another."""
    return table | {key: value for key, value in more.items() if not table.get(key)}


class _UserSettings(msgspec.Struct):
    env: dict[str, object] = {}


class ClaudeHome:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._user = user_home(env)
        self.folder = Path(env.get("CLAUDE_CONFIG_DIR") or self._user / ".claude")
        self._account = Path(env.get("CLAUDE_CONFIG_DIR") or self._user, ".claude.json")
        self.env = {**env, **self._from_settings()}
        """The environment with the settings' variables on top, since they too can move the API."""

    def with_variables(self, variables: Mapping[str, object]) -> Self:
        """Put the variables of settings that outrank the user's on top."""
        self.env |= {name: str(value) for name, value in variables.items()}
        return self

    @property
    def provider(self) -> str | None:
        """The cloud, such as BEDROCK, whose own protocol Claude Code is switched to."""
        switches = {name: self.env.get(f"CLAUDE_CODE_USE_{name}", "") for name in _PROVIDERS}
        return next((name for name, on in switches.items() if on.strip().lower() in _TRUE), None)

    @property
    def destination(self) -> str:
        name, url = "Anthropic", self.env.get("ANTHROPIC_BASE_URL")
        if provider := self.provider:
            name, url = _PROVIDERS[provider], self.env.get(f"ANTHROPIC_{provider}_BASE_URL")
        return f"{host_of(url) if url else name}, through Claude Code"

    @property
    def api(self) -> str:
        return self.env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"

    @property
    def login_hosts(self) -> tuple[str, ...]:
        """The hosts that renew a subscription's login. With an API key there are none."""
        return () if any(map(self.env.get, _KEYS)) else _LOGIN_HOSTS

    @property
    def settings(self) -> list[Path]:
        return [*settings_in(self.folder, _SETTINGS), *self.folder.glob("*.md"), self._account]

    @property
    def additions(self) -> list[str]:
        paths = {self.folder / name: what for name, what in _ADDED.items()}
        return [f"{what}{path}" for path, what in paths.items() if os.path.lexists(path)]

    def stand_ins(self, root: Path) -> dict[Path, Path]:
        kept = [".credentials.json*", "*.lock", *(path.name for path in self.settings)]
        account = {self._account: agent_folder.place_in(self.folder, root) / ".claude.json"}
        records = agent_folder.stand_ins(self.folder, root, kept, ["projects"])
        return records | account if self._account.is_file() else records

    def prepare(self, root: Path) -> None:
        """Make the folders that Claude Code would, since only what exists can be kept read-only."""
        place = agent_folder.place_in(self.folder, root)
        for folder in (self.folder, self.folder / "plugins", place):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        _write_account(place / ".claude.json", _read_account(self._account)[0])

    def make_account(self) -> None:
        """Make the account file if it is missing, since only what exists gets a stand-in."""
        if not os.path.lexists(self._account):
            _write_account(self._account, {})

    def prepare_interface(self, root: Path, stand_ins: Mapping[Path, Path]) -> None:
        """Give the account's stand-in what the person has answered, under sayso or without it."""
        if not (stand_in := stand_ins.get(self._account)):
            return
        account, projects = _read_account(self._account)
        project = _answers(projects.get(str(root), {}), "mcpServers", "allowedTools")
        if any(projects.get(str(up), {}).get("hasTrustDialogAccepted") for up in root.parents):
            project["hasTrustDialogAccepted"] = True
        workspace = agent_folder.place_in(self.folder, root)
        for file in workspace.parent.glob(f"{workspace.name}-*/.claude.json"):
            earlier, projects = _read_account(file)
            account = _filled(account, _answers(earlier))
            project = _filled(project, _answers(projects.get(str(root), {})))
        _write_account(stand_in, account | {"projects": {str(root): project}})

    def confined(
        self, requirements: ProgramRequirements, *, has_keychain: bool
    ) -> ProgramRequirements:
        """The requirements, with what a cloud provider or a login in the keychain adds."""
        if provider := self.provider:
            return through_cloud(requirements, _PROVIDERS[provider], self.env)
        if has_keychain and self.login_hosts:
            why = "its login is in the keychain. A token from `claude setup-token` would do"
            keys = (*requirements.state, self._user / "Library/Keychains")
            return replace(requirements, obstacle=why, state=keys, uses_keychain=True)
        return requirements

    def _from_settings(self) -> dict[str, str]:
        try:
            text = read_utf8(self.folder / "settings.json", "replace")
            found = msgspec.json.decode(text, type=_UserSettings)
        except (OSError, msgspec.DecodeError):
            return {}
        return {name: str(value) for name, value in found.env.items()}
