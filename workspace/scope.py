"""Where a tool call can change files, as far as the call itself says.

A file does not record who wrote it. So what a call names is all the evidence there is that a change
was the model's, and not a person's or another program's in the same moment.
"""

import re
from collections.abc import Iterator
from fnmatch import translate
from functools import cached_property
from pathlib import Path
from typing import Final

_READERS: Final = re.compile(
    r"|\[|cat|cd|cmp|cut|date|diff|du|echo|exit|false|grep|head|ls|nl|printf|pwd|rg|sleep|stat"
    r"|tail|test|tr|true|wc|which"
)
_WRITERS: Final = re.compile(r"chmod|chown|cp|ln|mkdir|mv|rm|rmdir|tee|touch|truncate")
"""They change only what they are given."""
_WORD: Final = r"""(?:"[^"]*"|'[^']*'|\\.|[^\s;&|()<>"'\\])+"""
_SIMPLE_COMMAND: Final = re.compile(rf"(?:{_WORD}|>[&|]|[<> \t])+")
_REDIRECTION: Final = re.compile(rf"{_WORD}|>[>&|]?\s*({_WORD})")
_PATH_LIKE: Final = re.compile(r"[\w*-]*[./][\w./*-]*")
_EXPANSION: Final = re.compile(r"[$`{#]|<<")
"""With one of these, the words of a command may not be the ones that run."""


class Scope:
    def __init__(self, root: Path, command: str | None) -> None:
        """A command of None is a program of which nothing is known."""
        self._root = root
        self.is_open = command is None or bool(_EXPANSION.search(command))
        """Whether it may also change files that it does not name."""
        self.words = {word for word in self._targets(command or "") if word != "/dev/null"}
        self.is_open |= any(self._tail(word) in ("", ".", "..") for word in self.words)

    def names(self, path: str) -> bool:
        """Whether a word stands for this path or a folder of it, from any working folder."""
        return bool(self.words and self._pattern.match(f"/{path}/"))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(translate(f"*/{self._tail(word)}/*") for word in self.words))

    def _tail(self, word: str) -> str:
        return re.sub(r"^(\.\./)+", "", str(Path(word)).removeprefix(str(self._root)).lstrip("/"))

    def _targets(self, command: str) -> Iterator[str]:
        for text in _SIMPLE_COMMAND.findall(command):
            program, *words = [*map(_unquoted, re.findall(_WORD, text))] or [""]
            outputs = (_unquoted(word) for word in _REDIRECTION.findall(text))
            yield from (word for word in outputs if word and not word.isdigit())
            if _WRITERS.fullmatch(program):
                yield from (part for word in words for part in (word, word.split("=")[-1]) if part)
            elif not _READERS.fullmatch(program):
                self.is_open = True
                yield from (word for word in words if "/" in word and " " not in word)
                yield from _PATH_LIKE.findall(" ".join(words))


def _unquoted(word: str) -> str:
    return re.sub(r""""([^"]*)"|'([^']*)'|\\(.)|\0""", r"\1\2\3", word)
