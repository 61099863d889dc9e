"""Where a tool call can change files, as far as the call itself says.

A file does not record who wrote it. So what a call names is all the evidence there is that a change
was the model's, and not a person's or another program's in the same moment.
"""

import os
import re
from collections.abc import Iterator
from fnmatch import translate
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import Final

from ..patterns import regex

_READERS: Final = regex(
    r"(|\[|basename|cat|cd|cmp|cut|date|diff|dirname|du|echo|exit|false|grep|head|jq|ls|nl|od"
    r"|printf|pwd|realpath|rg|sha256sum|sleep|stat|tail|test|tr|true|wc|which)( .*)?"
    r"|git (blame|diff|grep|log|ls-files|rev-parse|show|status)(?!.* --output)( .*)?"
    r"|find(?!.* -(delete|exec|fls|fprint|ok))( .*)?"
    r"|sort(?!.* -(\w*o|-o))( .*)?"
    r"|sed -n [\d,;p]+(?!.* -)( .*)?",
    re.DOTALL,
)
_WRITERS: Final = regex(r"chmod|chown|cp|ln|mkdir|mv|rm|rmdir|tee|touch|truncate")
"""They change only what they are given."""
_WORD: Final = r"""(?:"[^"]*"|'[^']*'|\\.|[^\s;&|()<>"'\\])+"""
_SIMPLE_COMMAND: Final = regex(rf"(?:{_WORD}|>[&|]|[<> \t])+")
_REDIRECTION: Final = regex(rf"{_WORD}|>&[\d-](?!\w)|>[>&|]?\s*({_WORD})")
_PATH_LIKE: Final = regex(r"[\w*-]*[./][\w./*-]*")
_EXPANSION: Final = regex(r"[$`{#]|<<")
"""With one of these, the words of a command may not be the ones that run."""
_MAX_FOLDERS: Final = 32


class Scope:
    def __init__(self, root: Path, command: str | None) -> None:
        """A command of None is a program of which nothing is known."""
        self._root = root
        self.is_open = command is None or bool(_EXPANSION.search(command))
        """Whether it may also change files that it does not name."""
        self.words = {word for word in self._targets(command or "") if word != "/dev/null"}
        # The whole workspace, or a pattern that the shell may read otherwise than `names` does.
        self.is_open |= any(self._tail(w) in ("", ".", "..") or "[" in w for w in self.words)

    @property
    def only_reads(self) -> bool:
        return not (self.is_open or self.words)

    def names(self, path: str) -> bool:
        """Whether a word stands for this path or a folder of it, from any working folder."""
        return bool(self.words and self._pattern.match(f"/{path}/"))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        tails = {form for tail in map(self._tail, self.words) for form in (tail, escape(tail))}
        return re.compile("|".join(translate(f"*/{tail}/*") for tail in tails))

    def _tail(self, word: str) -> str:
        return re.sub(r"^(\.\./)+", "", str(Path(word)).removeprefix(str(self._root)).lstrip("/"))

    def _targets(self, command: str) -> Iterator[str]:
        folders = {""}
        """Each one that it may be in by now: a `cd` can fail, or end with its subshell."""
        for text in _SIMPLE_COMMAND.findall(command):
            program, *words = [*map(_unquoted, re.findall(_WORD, text))] or [""]
            targets = [*filter(None, map(_unquoted, _REDIRECTION.findall(text)))]
            if _WRITERS.fullmatch(program):
                targets += (part for word in words for part in (word, word.split("=")[-1]) if part)
            elif not _READERS.fullmatch(" ".join([program, *words])):
                self.is_open = True
                targets += (word for word in words if "/" in word and " " not in word)
                targets += _PATH_LIKE.findall(" ".join(words))
            yield from (_joined(folder, target) for folder in folders for target in targets)
            if program == "cd" and len(folders) < _MAX_FOLDERS:
                folders |= {_joined(folder, (words or ["~"])[-1]) for folder in folders}
            elif program == "cd":
                self.is_open = True


def _joined(folder: str, word: str) -> str:
    return str(Path(folder, os.path.expanduser(word)))  # noqa: PTH111 (Path's can raise)


def _unquoted(word: str) -> str:
    return re.sub(r""""([^"]*)"|'([^']*)'|\\(.)|\0""", r"\1\2\3", word)
