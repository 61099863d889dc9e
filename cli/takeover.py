"""The part of `sayso init` that offers the MCP servers of Claude Code and Codex."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from ..config import Home, Settings
from ..config.takeover import ForeignServer, add_server, foreign_servers
from ..config.toml import ConfigError, convert, read_table
from ..core.text import counted, one_line
from ..patterns import regex
from .output import confirm, tell

_HIDDEN: Final = "***"
_SECRET_FLAG: Final = regex(r"-.*(key|token|secret|pass|auth|cred|-pat\b).*|-[kpt]", re.IGNORECASE)
_MAY_BE_SECRET: Final = regex(
    r"(?<=://)[^/]*(?=@)"  # A URL's login.
    r"|(?<=[=?]).+|(?<=\w:)(?!//|\d+\b).+"  # What a name is set to, a query, a header's value.
    r"|(?=[\w+-]*\d)[\w+-]{20,}",  # A long word with a digit.
    re.DOTALL,
)


def offer_servers(home: Home, *, may_ask: bool) -> bool:
    """Show each server that the config lacks, and ask about it. Returns whether any was shown."""
    servers, problems = foreign_servers(Path.cwd())
    for problem in problems:
        tell(problem)
    if not servers:
        return False
    known = set(convert(read_table(home.config), Settings, home.config).mcp)
    servers = [server for server in servers if server.name.lower() not in known]
    if servers and not may_ask:
        count = counted(len(servers), "MCP server")
        tell(f"Your other agents have {count}. Run `sayso init` on a terminal to choose from them.")
        return False
    taken = set[str]()
    for server in servers:
        if server.name.lower() not in taken and _offer(home, server):
            taken.add(server.name.lower())
    if taken:
        tell(
            f"Added {counted(len(taken), 'server')} to {home.config}. sayso asks before it uses"
            ' one. For one that sends nothing off this machine, you can set egress = "local".'
        )
    return bool(servers)


def _offer(home: Home, server: ForeignServer) -> bool:
    title = f"{server.source}'s MCP server {one_line(server.name)}"
    if server.obstacle:
        tell(f"{title} cannot be taken over: {server.obstacle}.")
        return False
    tell("\n  ".join([f"{title}:", *_facts(home, server)]))
    if not confirm("Add it to sayso's config?"):
        return False
    try:
        add_server(home.config, server)
    except ConfigError as error:
        tell(f"It was not added. {str(error).replace(server.url or _HIDDEN, _HIDDEN)}")
        return False
    return True


def _facts(home: Home, server: ForeignServer) -> list[str]:
    names = ", ".join(server.headers if server.url else server.env)
    facts = [f"URL: {_shown([server.url])}" if server.url else f"Runs: {_shown(server.command)}"]
    if names:
        label = "Headers" if server.url else "Variables"
        facts.append(f"{label}: {names}. Their values are copied, and not shown.")
    if server.url and not names:
        facts.append("If you signed in to it with OAuth, it will not work in sayso.")
    if server.is_for_project:
        facts.append("It is only this project's there. In sayso it will be every project's.")
    if home.config.stat().st_mode & 0o044:
        facts.append(f"Other users may be able to read {home.config}, and so any key in this.")
    return [one_line(fact, 2_000) for fact in facts]


def _shown(words: Sequence[str]) -> str:
    """A command or a URL, without the parts in which a secret can stand."""
    from ..privacy.scanner import holds_secret

    shown: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        rest = _MAY_BE_SECRET.sub(_HIDDEN, word)
        follows_flag = "=" not in before and _SECRET_FLAG.fullmatch(before)
        is_secret = follows_flag or holds_secret(rest)
        shown.append(_HIDDEN if is_secret else shlex.quote(rest) if " " in rest else rest)
    return " ".join(shown)
