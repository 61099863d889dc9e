"""What a prompt and a failing check point to: files, lines and names. No I/O."""

import re
from typing import Final, NamedTuple

from ...patterns import regex
from ...workspace.files.outline import language_of

_NAME: Final = r"[A-Za-z_$][\w$]{0,80}"
_PATH: Final = r"(?<![\w./+-])(?P<path>[\w./+-]{0,300}\.[A-Za-z]\w{0,9})"
_FRAME: Final = regex(_PATH + r"""(?:", line |[:(]|\ line\ )(?P<line>\d{1,7})\b""")
_FILE: Final = regex(_PATH + r"(?![\w(])|\b(?P<bare>[A-Z]{5,}|[A-Z][a-z]+file)\b")
_CODE_WORD: Final = regex(
    rf"""`(?:[\w.]*\.)?({_NAME})(?:\([^`]*\))?`
       | \b({_NAME})\(
       | \b(?:function|method|class|type|struct|constant|variable|rename)\s+(?!the\b)(?=({_NAME}))
       | (?<![\w$])(?=[\w$]{{0,80}}(?:[a-zA-Z\d]_[a-zA-Z]|[a-z][A-Z]))({_NAME})\b(?!\.\w{{1,4}}\b)
    """,
    re.VERBOSE,
)
_IS_PATH: Final = regex(
    r"/|^\.|\.(?:md|rst|txt|jsonc?|toml|ya?ml|ini|cfg|conf|xml|csv|html?|s?css|sql|ipynb|vue|exs?)$"
)
_USE: Final = regex(rf"(\.?)(?<![\w$])({_NAME})(\s*\()?")
_WORDING: Final = regex(r"""(?<!f)"[^"\n]*"|(?<!f)'[^'\n]*'|(?:#|//) .*""")
_OPERATORS: Final = {
    "<=": "__le__",
    ">=": "__ge__",
    "<": "__lt__",
    ">": "__gt__",
    "!=": "__ne__",
    "==": "__eq__",
    "+": "__add__",
    "-": "__sub__",
    "*": "__mul__",
    "in": "__contains__",
}
"""The Python method behind each operator, which a test calls with no sign of its name."""
_BUILT_IN: Final = regex(r"(?<![\w.])(hash|len|str|repr|iter|next|bool|int|abs|format)\(")
_SUBSCRIPT: Final = regex(r"[\w)\]]\[")


class StackFrame(NamedTuple):
    path: str
    line: int
    """The frame's line, counted from 0."""


def frames(failure: str) -> list[StackFrame]:
    """The places in a failure's stack trace, the innermost first."""
    found = [StackFrame(m["path"], int(m["line"]) - 1) for m in _FRAME.finditer(failure)]
    is_outermost_first = any(frame.path.endswith(".py") for frame in found)
    return list(dict.fromkeys(reversed(found) if is_outermost_first else found))


def file_names(text: str) -> list[str]:
    """The words of a text that could name a file."""
    return list(dict.fromkeys(found[0] for found in _FILE.finditer(text)))


def paths(text: str) -> list[str]:
    """The words that are files by their form alone, as `run.py` is and `math.pi` is not."""
    dotted = (name for name in file_names(text) if "." in name)
    return [name for name in dotted if language_of(name) or _IS_PATH.search(name)]


def code_words(text: str) -> list[str]:
    """The words of some prose that are written as code."""
    return list(dict.fromkeys(next(filter(None, found)) for found in _CODE_WORD.findall(text)))


def uses(code: str) -> dict[str, float]:
    """The names in some code, each with how sure it is that the code runs what is so named."""
    weights: dict[str, float] = {}
    for dot, name, call in _USE.findall(_WORDING.sub("", code)):
        weight = (1 if call else 0.4) * (0.8 if dot else 1)
        weights[name] = max(weight, weights.get(name, 0))
    return weights


def operators(code: str) -> list[str]:
    """The special methods that a line of Python calls through operators and built-ins."""
    methods = [_OPERATORS[word] for word in code.split() if word in _OPERATORS]
    methods += (f"__{name}__" for name in _BUILT_IN.findall(code))
    return [*methods, "__getitem__"] if _SUBSCRIPT.search(code) else methods


def compares_objects(failure: str) -> bool:
    """Whether a failure compares two objects, since only then is `==` the project's own code."""
    return re.search(r"\b[A-Z]\w*\(.{0,200}\) == [A-Z]\w*\(", failure) is not None
