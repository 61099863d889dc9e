"""Where a machine keeps what would let a command act as its user."""

# ruff: noqa: PTH114, PTH118  pathlib is slow, and raises at a closed folder.

import os
import pwd
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from os.path import islink, join, normpath, realpath, split
from pathlib import Path
from typing import Final

from ..patterns import regex

_IN_HOME: Final = """
    .ssh .gnupg .password-store .pki .1password .vault-token .Xauthority .env
    .netrc .git-credentials .npmrc .yarnrc.yml .pypirc .pgpass .my.cnf .gem/credentials
    .cargo/credentials .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties
    .aws .azure .kube .oci .boto .s3cfg .fly .pulumi/credentials.json .terraform.d .terraformrc
    .docker .colima .lima .orbstack .rd
    .claude .claude.json .codex .gemini .cursor .copilot .continue .qwen .aider .aider.conf.yml
    .ollama/id_ed25519 .huggingface .cache/huggingface/token .cache/huggingface/stored_tokens
    .mozilla .thunderbird .var/app snap
    .bashrc .bash_profile .profile .zshrc .zshenv .zprofile
    .bash_history .zsh_history .python_history .psql_history .mysql_history
    Library/Keychains Library/Cookies Library/Safari Library/Mail Library/Messages
"""
_IN_APPLICATION_FOLDERS: Final = """
    sayso gcloud gh glab-cli hub git/credentials doctl heroku rclone sops op containers/auth.json
    pypoetry/auth.toml uv/credentials claude opencode github-copilot goose io.datasette.llm
    keyrings kwalletd python_keyring keepassxc Bitwarden 1Password fish
    google-chrome chromium BraveSoftware microsoft-edge vivaldi opera mozilla Google Firefox
    Code Cursor Slack discord Signal TelegramDesktop
"""
_IN_SYSTEM: Final = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_NAMED_BY: Final = """
    GNUPGHOME KUBECONFIG DOCKER_CONFIG CLOUDSDK_CONFIG AZURE_CONFIG_DIR GH_CONFIG_DIR XAUTHORITY
    AWS_SHARED_CREDENTIALS_FILE GOOGLE_APPLICATION_CREDENTIALS PASSWORD_STORE_DIR NETRC
    CLAUDE_CONFIG_DIR CODEX_HOME
"""

# git refuses to run with a GIT_CONFIG_KEY_n missing, and those hold only the names of settings.
_SECRET_NAME: Final = regex(
    r"""(?!GIT_CONFIG_KEY_\d+$)
      .*( (KEY|TOKEN|CREDENTIAL)S?(?![A-Z]) | SECRET | PASS(WORD|WD|PHRASE) | _PWD$
        | (?<![A-Z])(PASS|PAT|AUTH)(?![A-Z]) )
      | (SSH_AGENT_PID|GPG_AGENT_INFO|DBUS_SESSION_BUS_ADDRESS|DOCKER_HOST|(OP|BW)_SESSION.*)$""",
    re.VERBOSE | re.IGNORECASE,
)


def without_secrets(environ: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    return {k: v for k, v in environ.items() if k not in names and not _SECRET_NAME.match(k)}


def keys_in(environ: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """The keys that the named variables hold, each with the words to report it by."""
    values = {name: environ.get(name, "").strip() for name in names}
    return {key: f"the value of {name}" for name, key in values.items() if len(key) >= 8}


def credentials(environ: Mapping[str, str]) -> Iterator[Path]:
    """The usual places of logins and keys, whether or not they exist."""
    homes = _named(environ, "HOME")
    with suppress(KeyError):  # ssh goes by this home, whatever HOME says.
        homes.add(Path(pwd.getpwuid(os.getuid()).pw_dir))
    folders = _named(environ, "XDG_CONFIG_HOME", "XDG_DATA_HOME")
    for home in Path("/mnt").glob("?/Users/*") if "WSL_DISTRO_NAME" in environ else ():
        homes.add(home)  # Windows's, which has logins of its own.
        yield home / "AppData"
    for home in homes:
        yield from (home / name for name in _IN_HOME.split())
        folders |= {home / ".config", home / ".local/share", home / "Library/Application Support"}
    for folder in folders:
        yield from (folder / name for name in _IN_APPLICATION_FOLDERS.split())
    yield from map(Path, _IN_SYSTEM)
    yield from _named(environ, *_NAMED_BY.split())


def real_credentials(environ: Mapping[str, str]) -> Iterator[str]:
    """The real paths of `credentials`. They are hundreds, so each folder is resolved only once."""
    resolve = cache(realpath)
    for path in map(str, credentials(environ)):
        folder, name = split(path)
        yield realpath(path) if islink(path) else normpath(join(resolve(folder), name))


def shared_folders(environ: Mapping[str, str]) -> set[Path]:
    """The folders for temporary files and sockets. Even read-only, their sockets would work."""
    usual = ("/tmp", "/var/tmp", "/run", "/var/run", "/mnt/wsl", "/mnt/wslg")
    return {*map(Path, usual), *_named(environ, "XDG_RUNTIME_DIR")}


def bound_sockets() -> Iterator[Path]:
    """Every Unix socket that Linux lists with a path, wherever it lies."""
    with suppress(OSError):
        for row in Path("/proc/net/unix").read_bytes().splitlines():
            if name := row.partition(b" /")[2]:
                yield Path("/", os.fsdecode(name))


def _named(environ: Mapping[str, str], *names: str) -> set[Path]:
    paths = (Path(part) for name in names for part in environ.get(name, "").split(os.pathsep))
    return set(filter(Path.is_absolute, paths))
