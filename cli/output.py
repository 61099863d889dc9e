"""What a command says and asks, its result for a program or a person, and its exit code."""

import json
import sys
import termios
from collections.abc import Callable, Iterable
from typing import Annotated, Final, TypeVar

import msgspec
import typer

from ..core.text import printable

INTERRUPTED: Final = 130  # The exit code after Ctrl+C.

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_T = TypeVar("_T")


def print_json(value: object) -> None:
    # ASCII only, so that no control character in a model's text reaches a terminal.
    print(json.dumps(msgspec.to_builtins(value)))


def print_result(value: _T, as_text: Callable[[_T], str] = str, *, json: bool) -> None:
    if json:
        print_json(value)
    else:
        print(as_text(value))


def print_array(items: Iterable[str]) -> None:
    """Print items as they come, and close the array even if they end in an error."""
    started = False
    try:
        for item in items:
            print(",\n" if started else "[", item, sep="", end="")
            started = True
    finally:
        print("]" if started else "[]", flush=True)


def warn(text: str) -> None:
    print(f"sayso: {printable(text)}", file=sys.stderr)


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str) -> bool:
    """Ask on the terminal. Only a y or a yes that is typed after the question counts."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
