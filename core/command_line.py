"""The one shell parser, and what can be told of a command from its text.

In doubt, the answer is the one that asks. What allows a command reads only a plain one, and what
looks for a danger reads any text in every way that it could be meant.
"""

import re
import shlex
from contextlib import suppress
from typing import Final

from ..events.policy import is_loopback
from ..patterns import regex
from .hosts import Address, host_of

_PLAIN: Final = regex(r"""(?:'[^']*'|"[^"$`\\]*"|[^\s;&|()<>"'\\$`{}#]|[ \t;|\n]|&&)*+""")
_QUOTED: Final = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
_TOKEN: Final = regex(rf"""((?:{_QUOTED}|[^\s;&|()`"'\\])++)|[;&|()`\n]""", re.DOTALL)
_QUOTING: Final = regex(_QUOTED, re.DOTALL)
_IDIOM: Final = regex(
    r""""\$\(cat <<'(?P<end>\w+)'\n(?P<text>(?:(?!(?P=end)).*\n)*)(?P=end)\n\)\""""
    rf"|(?P<quoted>{_QUOTED})| 2>&1(?![^\s;&|])"
)
"""Matches a commit message given by `$(cat <<'EOF'`, and `2>&1`, outside quotes."""
_DATA: Final = regex(rf"""<<-?\s*['"]?(\w+)['"]?(.*\n)(?:.*\n)*?\t*\1$|{_QUOTED}""", re.MULTILINE)
_RUNS_ITS_ARGUMENTS: Final = regex(
    r"(.*/)?((ba|z|da|fi)?sh|python[\d.]*|node|deno|bun|perl|ruby|php|awk|sed|find|xargs|env|sudo|su"
    r"|eval|exec|command|builtin|source|\.|time|timeout|nice|nohup|setsid|watch|ssh|npx|uvx|rm|dd"
    r"|curl|wget|nc|scp|rsync|export"
    r"|if|then|else|elif|do|while|until|for|case|!|\w+=.*)"
)
_GIT_WRITE: Final = regex(
    r"(?<![^\s;&|(/])git(?:\s+(?:-[cC]\s+\S+|--[\w-]+(?:=\S+)?))*+\s+"
    r"(add|commit|switch|checkout|restore|reset|merge|revert|cherry-pick|mv|rm"
    r"|apply --(cached|index)|stash(?!\s+(list|show))"
    r"|(branch|tag)(?= +(-[dDmMf]|-a \w|[\w\"'])))(?![\w-])"
)
_READER: Final = regex(
    r"(\[|basename|cat|cd|cmp|cut|date|diff|dirname|du|echo|exit|false|grep|head|jq|ls|nl|od"
    r"|printf|pwd|realpath|rg|sha256sum|sleep|stat|tail|test|tr|true|wc|which)( .*)?"
    r"|git (blame|diff|grep|log|ls-files|rev-parse|show|status)(?!.* --output)( .*)?"
    r"|find(?!.* -(delete|exec|fls|fprint|ok))( .*)?"
    r"|sort(?!.* -(\w*o|-o))( .*)?"
    r"|sed -n [\d,;p]+(?!.* -)( .*)?",
    re.DOTALL,
)
_DAILY_GIT: Final = ("add", "commit", "switch", "stash", "status", "diff", "log", "show")
_LOSES_WORK: Final = regex(r"--(am|di|fo|ou|ex)[\w=./-]*|-\w*[fC]\w*|drop|clear")
_URL: Final = regex(r"""\bhttps?://[^\s/"'`\\<>;|&()?#]+""", re.IGNORECASE)
_REGISTRIES: Final = {
    r"pip[\d.]*|pipx|uvx?|poetry|pdm": ("pypi.org", "files.pythonhosted.org"),
    r"npm|npx|pnpm|yarn|bun": ("registry.npmjs.org", "registry.yarnpkg.com"),
    r"cargo": ("index.crates.io", "static.crates.io"),
    r"go": ("proxy.golang.org", "sum.golang.org"),
}


def split_commands(line: str) -> list[list[str]]:
    """The words of each command in a line, unquoted as a shell would. Nothing is expanded."""
    commands: list[list[str]] = [[]]
    for word in _TOKEN.findall(line):
        if word:
            commands[-1].append(_QUOTING.sub(_unquoted, word))
        else:
            commands.append([])
    return [words for words in commands if words]


def _unquoted(found: re.Match[str]) -> str:
    text = found[0]
    if text[0] == '"':
        return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", text[1:-1])
    return text[1:-1] if text[0] == "'" else text[1].strip("\n")


def possible_commands(line: str) -> list[list[str]]:
    """The commands in a line if its quoted text is run too, as it is under `sh -c`."""
    return split_commands(re.sub(r"""['"\\]""", " ", re.sub(r"(?<=sh) -\w?c ", ";", line)))


def words_of(line: str) -> list[str]:
    """All in a command line that could name a file, each once, starting with its first word."""
    whole = [word for words in split_commands(line) + possible_commands(line) for word in words]
    parts = (part for word in whole for part in re.split("[<>=]", word))
    return list(filter(None, dict.fromkeys([*whole, *parts])))


def _plain_commands(line: str) -> list[list[str]]:
    """A line's commands, or none at all if something is expanded, redirected or left running."""
    line = _without_idioms(line)
    return split_commands(line) if _PLAIN.fullmatch(line) else []


def _without_idioms(command: str) -> str:
    def plain(found: re.Match[str]) -> str:
        if not found["end"]:
            return found["quoted"] or ""
        return "'" + found["text"].rstrip("\n").replace("'", """'"'"'""") + "'"

    return _IDIOM.sub(plain, command)


def _without_data(command: str) -> str:
    return _DATA.sub(r"''\2", _without_idioms(command))


def prefixes(command: str) -> tuple[str, ...]:
    """What an "always" would cover: each program and subcommand, or all words if they run code."""
    return tuple(dict.fromkeys(map(_prefix, _plain_commands(command))))


def _prefix(words: list[str]) -> str:
    if words[0].startswith("python") and words[1:2] == ["-m"]:
        return shlex.join(words[:3])
    is_runner = words[1:2] in (["run"], ["exec"], ["x"])
    has_options_first = words[0] == "git" and "".join(words[1:2]).startswith("-")
    if _RUNS_ITS_ARGUMENTS.fullmatch(words[0]) or has_options_first:
        return shlex.join(words)
    if is_runner and len(words) > 2:
        inner = shlex.join(words[2:]) if words[2].startswith("-") else _prefix(words[2:])
        return f"{shlex.join(words[:2])} {inner}"
    has_subcommand = len(words) > 1 and re.fullmatch(r"[a-z][a-z-]*", words[1])
    return shlex.join(words[: 2 if has_subcommand else 1])


def only_reads(command: str) -> bool:
    """Whether a command line is made of programs that are known to change nothing."""
    commands = _plain_commands(re.sub(r" [12]?> ?/dev/null(?![^\s;&|])", "", command))
    return bool(commands) and all(_READER.fullmatch(" ".join(words)) for words in commands)


def writes_git(command: str) -> bool:
    return _GIT_WRITE.search(_without_data(command)) is not None


def moves_files(command: str) -> bool:
    """Whether a command would have git rewrite files, wherever in the repository they are."""
    text = re.sub(r"\b(switch -c|checkout -b) \S+(?= *($|[;&\n]))", "add", _without_data(command))
    stay = ("add", "commit", "branch", "tag", "mv", "rm", "apply")
    return not all(found[1].startswith(stay) for found in _GIT_WRITE.finditer(text))


def is_daily_git(command: str) -> bool:
    """Whether a command line holds only such uses of git as lose no work."""
    commands = [words for words in _plain_commands(command) if words[0] not in ("cd", "exit")]
    return bool(commands) and all(
        words[0] == "git"
        and "".join(words[1:2]) in _DAILY_GIT
        and not any(map(_LOSES_WORK.fullmatch, words[2:]))
        for words in commands
    )


def leaves_running(command: str) -> bool:
    return re.search(r"(?<![&>|<])&(?![&>])", _without_data(command)) is not None


def stays_on_loopback(command: str) -> bool:
    hosts = hosts_named(command)
    return bool(hosts) and all(is_loopback(host_of(host)) for host in hosts)


def hosts_named(command: str) -> tuple[str, ...]:
    """The hosts of a command's URLs, and the usual ones of the package managers that it runs."""
    hosts: list[str] = []
    for url in _URL.findall(command):
        with suppress(ValueError):
            hosts.append(str(Address.of(url)))
    for programs, registries in _REGISTRIES.items():
        if re.search(rf"(^|[;&|(/\n]|-m)\s*({programs})\s", command):
            hosts += registries
    return tuple(dict.fromkeys(hosts))
