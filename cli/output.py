"""What a command gives back: its result, for a program or a person, and its exit code."""

import json
from collections.abc import Callable
from typing import Final, TypeVar

import msgspec

INTERRUPTED: Final = 130
"""The exit code."""

_T = TypeVar("_T")


def print_json(value: object) -> None:
    # ASCII only, so that no control character in a model's text reaches a terminal.
    print(json.dumps(msgspec.to_builtins(value)))


def print_result(value: _T, as_text: Callable[[_T], str] = str, *, json: bool) -> None:
    if json:
        print_json(value)
    else:
        print(as_text(value))
