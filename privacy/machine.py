"""The part of the view that lies outside the workspace: the system, toolchains and variables."""

# ruff: noqa: PTH110, PTH112  pathlib raises at a closed folder.

import os
import pwd
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from os.path import exists, isdir, realpath
from pathlib import Path
from typing import Final

from ..patterns import regex
from ..textfile import read_utf8

_SYSTEM: Final = """
    bin sbin lib lib32 lib64 libx32 nix/store gnu/store sys/devices/system/cpu sys/fs/cgroup
    opt/homebrew/[!ev]* home/linuxbrew/.linuxbrew/[!ev]*
    System Library/Developer Library/Apple Library/Frameworks Applications/Xcode*.app
    private/var/db/timezone private/var/select
"""
_NOT_OF_USR: Final = ("local", "src", "etc", "var", "tmp", "home", "app", "data")
_IN_ETC: Final = """
    alternatives ld.so.* ld-musl-* localtime timezone os-release debian_version locale.alias
    nsswitch.conf protocols services mime.types magic terminfo fonts python3* java* perl R
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates crypto-policies pki/ca-trust
    pki/tls/certs pki/tls/cert.pem claude-code codex opencode
"""
"""What is visible of /etc. The last three are an administrator's rules, which bind agents."""
_FOR_THE_NETWORK: Final = ("/etc/hosts", "/etc/resolv.conf", "/etc/gai.conf")

_TOOLCHAINS: Final = {
    ("PYENV_ROOT", ".pyenv"): "bin libexec plugins pyenv.d shims version versions",
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"): ".",
    ("UV_TOOL_DIR", ".local/share/uv/tools"): ".",
    ("PIPX_HOME", ".local/share/pipx"): "venvs shared",
    ("NVM_DIR", ".nvm"): "versions alias nvm.sh nvm-exec",
    ("FNM_DIR", ".local/share/fnm"): "node-versions aliases",
    ("VOLTA_HOME", ".volta"): "bin tools",
    ("COREPACK_HOME", ".cache/node/corepack"): ".",
    ("RUSTUP_HOME", ".rustup"): "toolchains settings.toml",
    ("CARGO_HOME", ".cargo"): "bin registry git",
    ("GOPATH", "go"): "bin pkg/mod",
    ("GOMODCACHE", "go/pkg/mod"): ".",
    ("RBENV_ROOT", ".rbenv"): "bin libexec rbenv.d shims version versions",
    ("ASDF_DATA_DIR", ".asdf"): "bin lib installs plugins shims",
    ("MISE_DATA_DIR", ".local/share/mise"): "installs shims",
    ("SDKMAN_DIR", ".sdkman"): "candidates",
}
"""The parts of each toolchain that hold programs, by its variable and its place in the home."""
_PREFIXES: Final = ("VIRTUAL_ENV", "CONDA_PREFIX", "GOROOT", "JAVA_HOME")
_SIGNS_OF_A_PREFIX: Final = ("pyvenv.cfg", "conda-meta", "pkg/tool", "jmods", "lib/rustlib")
_BESIDE_BIN: Final = ("lib", "lib64", "libexec", "include")
_CERTIFICATES: Final = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
_VARIABLES: Final = """
    PATH HOME USER LOGNAME SHELL TERM COLORTERM NO_COLOR LANG LANGUAGE LC_* TZ CI TMPDIR
    XDG_CONFIG_HOME XDG_DATA_HOME XDG_STATE_HOME XDG_CACHE_HOME
    CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS PKG_CONFIG_PATH LD_LIBRARY_PATH SDKROOT DEVELOPER_DIR
    PYTHONPATH PYTHONHOME PYTHONUTF8 PYTHONIOENCODING PYTHONDONTWRITEBYTECODE PYENV_VERSION
    PYTEST_DISABLE_PLUGIN_AUTOLOAD NODE_PATH NODE_ENV NVM_BIN RUSTUP_TOOLCHAIN RUSTFLAGS
    GOFLAGS GOTOOLCHAIN CGO_ENABLED RBENV_VERSION
"""
_A_LOGIN: Final = regex(r"token|://[^/\s]*@")


def visible_environ(environ: Mapping[str, str], own: Iterable[str] = ()) -> dict[str, str]:
    """The variables that a cloud agent gets. `own` are patterns for those of its own."""
    moved = (name for name, _ in _TOOLCHAINS)
    allowed = (*_VARIABLES.split(), *moved, *_PREFIXES, *_CERTIFICATES, *own)
    return {k: v for k, v in environ.items() if any(fnmatchcase(k, each) for each in allowed)}


def system(*, with_network: bool) -> Iterator[Path]:
    """The operating system's programs, libraries and harmless settings."""
    yield from (path for pattern in _SYSTEM.split() for path in Path("/").glob(pattern))
    for top in (Path("/usr"), Path("/usr/local")):
        yield from (path for path in top.glob("*") if path.name not in _NOT_OF_USR)
    yield from (path for pattern in _IN_ETC.split() for path in Path("/etc").glob(pattern))
    yield from map(Path, _FOR_THE_NETWORK if with_network else ())


def made_up_etc(environ: Mapping[str, str], *, with_network: bool) -> dict[Path, str]:
    """Texts for files of /etc that programs need, without the machine's other users and hosts."""
    name, user, group = "user", os.getuid(), os.getgid()
    with suppress(KeyError):
        name = pwd.getpwuid(user).pw_name
    texts = {
        "passwd": f"{name}:x:{user}:{group}::{environ.get('HOME', '/')}:/bin/sh\n",
        "group": f"{name}:x:{group}:\n",
    }
    texts |= {} if with_network else {"hosts": "127.0.0.1 localhost\n::1 localhost\n"}
    return {Path("/etc", file): text for file, text in texts.items()}


def toolchains(environ: Mapping[str, str]) -> Iterator[Path]:
    """What version managers have installed, with no login or setting of theirs."""
    home = Path(environ.get("HOME", "/"))
    for (variable, usual), parts in _TOOLCHAINS.items():
        folder = Path(environ.get(variable) or home / usual)
        yield from (folder / part for part in parts.split())
    yield home / ".tool-versions"
    yield from (Path(environ[name], "bin") for name in _PREFIXES if environ.get(name))
    yield from (Path(environ[name]) for name in _CERTIFICATES if environ.get(name))
    # It says which registry the downloaded crates are from.
    settings = Path(environ.get("CARGO_HOME") or home / ".cargo", "config.toml")
    with suppress(OSError):
        if not _A_LOGIN.search(read_utf8(settings, "replace")):
            yield settings


def with_installation(tool: Path) -> Iterator[Path]:
    """A program or a folder of programs, and what was installed with it."""
    yield tool
    for path in {tool, Path(realpath(tool))}:
        yield from (up for up in path.parents if up.name == "node_modules")
        folder = path if isdir(path) else path.parent
        if folder.name != "bin":
            continue
        if any(exists(folder.parent / sign) for sign in _SIGNS_OF_A_PREFIX):
            yield folder.parent
            yield from interpreter_of(folder.parent)
        elif not exists(folder.parent / ".git"):  # A project's lib is its source.
            yield from (folder.parent / name for name in ("bin", *_BESIDE_BIN))


def interpreter_of(environment: Path) -> Iterator[Path]:
    """The Python that a virtual environment's link leads to, if that is an installed Python."""
    python = Path(realpath(link := environment / "bin/python"))
    prefix = python.parent.parent
    if python.name.startswith(("python", "pypy")) and any(prefix.glob("lib*/py*/os.py")):
        yield from (link, *(prefix / name for name in ("bin", *_BESIDE_BIN)))
