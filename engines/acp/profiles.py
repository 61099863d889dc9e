"""What sayso knows of an ACP agent beyond the protocol: of any agent, and of opencode.

opencode is set to ask about every tool call, and so that no repository can steer it.
Its JSONC is read here in three lines. A JSON5 library would accept settings that opencode refuses.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path, PurePath
from secrets import token_urlsafe
from typing import Final, cast

from ...config.toml import merged
from ...events import SaysoError
from ...textfile import read_utf8
from ..agent_folder import OWN, stand_ins
from ..base import ProgramRequirements
from ..program import BASE_URLS, OWN_ADDITIONS, host_of, through_cloud, user_home

NAME: Final = "OpenCode"
"""What opencode calls itself in the protocol."""

_PROGRAM: Final = re.compile(r"opencode(\.exe|-ai(@.+)?)?")
_FILES: Final = ("opencode.json", "opencode.jsonc")
_INSTRUCTIONS: Final = ("AGENTS.md", "CLAUDE.md", "CONTEXT.md")
_CONTENT: Final = "OPENCODE_CONFIG_CONTENT"
_INSTALLED: Final = ("node_modules", "package.json", "package-lock.json", "bun.lock", ".gitignore")
"""What opencode has git ignore in each folder of its settings."""
_VARIABLE: Final = r"\{env:([^}]+)\}"

_STATE: Final = (("DATA", ".local/share"), ("STATE", ".local/state"), ("CACHE", ".cache"))
_BASE_URLS: Final = BASE_URLS | {"opencode": "https://opencode.ai/zen/v1"}
_KEYS: Final = {"google": ("GEMINI_API_KEY",)}
_LOGIN_HOSTS: Final = {
    "openai": ("auth.openai.com", "chatgpt.com"),
    "github-copilot": ("api.github.com", "*.githubcopilot.com"),
}

# The last rule that matches wins, so "*" alone would lose to the user's `allow` for one tool.
_PERMISSION: Final = {
    **dict.fromkeys(("*", "read", "edit", "glob", "grep", "bash", "webfetch", "websearch"), "ask"),
    # The tool asks too, and its path is judged then.
    "external_directory": "allow",
    "todowrite": "allow",
    # A subagent's requests are not passed on, and questions need a dialog that sayso does not have.
    "task": "deny",
    "question": "deny",
}
_SETTINGS: Final = {
    "share": "disabled",
    "snapshot": False,
    # These run programs that a repository supplies or configures.
    "formatter": False,
    "lsp": False,
    "default_agent": "build",
    # A title is written by a second model, which can be another provider's.
    "agent": {"build": {"permission": _PERMISSION}, "title": {"disable": True}},
    "experimental": {"continue_loop_on_deny": True, "openTelemetry": False},
}
_SWITCHES: Final = {
    "OPENCODE_DISABLE_PROJECT_CONFIG": "1",
    "OPENCODE_DISABLE_EXTERNAL_SKILLS": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_AUTO_SHARE": "0",
    # A plug-in can answer a request in sayso's place.
    "OPENCODE_PURE": "1",
}

# An escape could spell either key.
_LOADS_CODE: Final = re.compile(rb'"(plugin|reference)s?"|\\u00[67]')
_STRING: Final = r'("(?:\\.|[^"\\])*")'


class Profile:
    """The profile of an unknown ACP agent, which runs as the user has set it up."""

    asks_first: bool = False
    """Whether the agent asks permission for every tool call, and then touches files itself."""
    may_attach_mentions: bool = True
    """Whether the agent may upload, unasked, a file that a prompt names with an @."""
    instructions: tuple[str, ...] = ()
    """The workspace's files of standing instructions that the agent does not load itself."""
    adds: tuple[str, ...] = ()
    tried_with: tuple[int, ...] = ()
    stand_in_variables: Mapping[str, str] = {}
    """The variables that lead the agent to the stand-ins for its records."""

    def variables(self, env: Mapping[str, str], relay: str = "") -> dict[str, str]:
        """The environment to start the agent in. `relay` replaces its model's base URL."""
        return dict(env)

    def requirements(self, env: Mapping[str, str], root: Path) -> ProgramRequirements:
        return ProgramRequirements()

    def prepare(self, env: Mapping[str, str]) -> None:
        """Make the files that the agent makes among its settings, and cannot when confined."""

    def provider(self, env: Mapping[str, str]) -> str | None:
        """The provider that gets the agent's data, if the user's own settings show it."""
        return None

    def attachments(self, root: Path, read: Path) -> Iterable[Path]:
        """The files that the agent adds, unasked, to a read of this path. No link is resolved."""
        return ()

    def vet(self, root: Path) -> None:
        """Raise `SaysoError` if the workspace could steer the agent."""


def is_started_by(argv: Sequence[str]) -> bool:
    return any(_PROGRAM.fullmatch(PurePath(word).name) for word in argv)


class OpenCode(Profile):
    asks_first = True
    may_attach_mentions = False
    instructions = ("AGENTS.md",)
    adds = (*OWN_ADDITIONS, "your own AGENTS.md, or else ~/.claude/CLAUDE.md")
    tried_with = (1, 19, 5)
    stand_in_variables: Mapping[str, str] = {"OPENCODE_DB": f"{OWN}/opencode.db"}

    def variables(self, env: Mapping[str, str], relay: str = "") -> dict[str, str]:
        try:
            settings = merged(_parse(env.get(_CONTENT) or "{}"), _SETTINGS)
        except ValueError as error:
            raise SaysoError(f"{_CONTENT} is not JSON ({error}). Correct or unset it.") from error
        if relay:
            moved = {_provider(env)[0]: {"options": {"baseURL": relay}}}
            settings = merged(settings, {"provider": moved})
        # It serves its whole API on a loopback port, by default to anyone.
        password = {"OPENCODE_SERVER_PASSWORD": token_urlsafe()}
        # Given a collector's address, it sends its logs and traces there, whatever its settings.
        kept = {name: value for name, value in env.items() if not name.startswith("OTEL_")}
        return {**kept, **_SWITCHES, **password, _CONTENT: json.dumps(settings)}

    def provider(self, env: Mapping[str, str]) -> str | None:
        name, url = _provider(env)
        return host_of(url) if url else name or None

    def requirements(self, env: Mapping[str, str], root: Path) -> ProgramRequirements:
        name, url = _provider(env)
        state = tuple(_folder(env, *place) for place in _STATE)
        logins = state[0] / "auth.json"
        is_login = _at(_parsed(_text(logins)), name, "type") == "oauth"
        named = re.findall(_VARIABLE, "".join(_settings_texts(env)))
        records = [stand_ins(folder, root, ("*auth.json", "bin")) for folder in state[:2]]
        own = ProgramRequirements(
            stand_ins=records[0] | records[1],
            api=url or _BASE_URLS.get(name, ""),
            hosts=_LOGIN_HOSTS.get(name, ()) if is_login else (),
            state=state,
            settings=(*_settings_folders(env), *filter(Path.is_file, _settings_files(env))),
            variables=("OPENCODE_*", f"{name.upper()}_*", *_KEYS.get(name, ()), *named),
        )
        return through_cloud(own, name, env)

    def prepare(self, env: Mapping[str, str]) -> None:
        main, *others = _settings_folders(env)
        main.mkdir(parents=True, exist_ok=True)
        for folder in (main, *filter(Path.is_dir, others)):
            if not os.path.lexists(file := folder / ".gitignore"):
                file.write_text("\n".join(_INSTALLED))

    def attachments(self, root: Path, read: Path) -> Iterator[Path]:
        """The instruction files above a read file. To opencode, /root2 is inside /root."""
        for folder in read.parents:
            if folder != root and str(folder).startswith(str(root)):
                yield from filter(os.path.exists, (folder / name for name in _INSTRUCTIONS))

    def vet(self, root: Path) -> None:
        """Refuse a repository with plug-ins, which opencode imports whatever its switches say."""
        if found := next(_plugins(root), None):
            raise SaysoError(
                f"opencode was not started: it would load the plug-ins or references in {found}, "
                "and has no switch against that. Move them away, or use another agent here."
            )


def _plugins(root: Path) -> Iterator[Path]:
    for folder in (root, *root.parents):
        if folder == Path.home().resolve():
            return
        own = folder / ".opencode"
        for name in ("plugin", "plugins"):
            yield from (path for path in (own / name).glob("*") if path.suffix in (".js", ".ts"))
        for path in (place / name for place in (folder, own) for name in _FILES):
            if path.is_file() and _LOADS_CODE.search(path.read_bytes()):
                yield path
        if (folder / ".git" / "HEAD").is_file():
            return


def _provider(env: Mapping[str, str]) -> tuple[str, str]:
    """The name of the model's provider, and the base URL that the user gave it."""
    filled = (
        re.sub(_VARIABLE, lambda found: env.get(found[1], ""), text)
        for text in _settings_texts(env)
    )
    settings = reduce(merged, filter(None, map(_parsed, filled)), None)
    model = _at(settings, "agent", "build", "model") or _at(settings, "model")
    name = model.partition("/")[0]
    url = _at(settings, "provider", name, "options", "baseURL")
    return name, url or _at(settings, "provider", name, "api")


def _folder(env: Mapping[str, str], kind: str, usual: str) -> Path:
    return Path(env.get(f"XDG_{kind}_HOME") or user_home(env) / usual, "opencode")


def _settings_folders(env: Mapping[str, str]) -> list[Path]:
    others = (user_home(env) / ".opencode", env.get("OPENCODE_CONFIG_DIR"))
    return [_folder(env, "CONFIG", ".config"), *map(Path, filter(None, others))]


def _settings_files(env: Mapping[str, str]) -> list[Path]:
    """opencode's settings files, in the order in which it lays them over each other."""
    main, *others = _settings_folders(env)
    return [
        *(main / name for name in ("config.json", *_FILES)),
        Path(env.get("OPENCODE_CONFIG") or os.devnull),
        *(folder / name for folder in others for name in _FILES),
    ]


def _settings_texts(env: Mapping[str, str]) -> list[str]:
    return [*map(_text, _settings_files(env)), env.get(_CONTENT, "")]


def _text(path: Path) -> str:
    return read_utf8(path, "replace") if path.is_file() else ""


def _parsed(text: str) -> object:
    with suppress(ValueError):
        return _parse(text)
    return None


def _parse(text: str) -> object:
    """Read JSON that may have comments and trailing commas."""
    for extra in (r"//[^\n]*|(?s:/\*.*?\*/)", r",(?=\s*[]}])"):
        text = re.sub(f"{_STRING}|{extra}", r"\1", text)
    return json.loads(text)


def _at(value: object, *keys: str) -> str:
    for key in keys:
        value = cast(dict[str, object], value).get(key) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""
