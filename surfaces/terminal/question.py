"""Putting a question to the person at the terminal.

Only a line that is exactly "y" or "yes", typed after the question is on screen, approves. What was
typed ahead is thrown away, and a paste arrives wrapped in markers, so it never matches.
"""

import os
import termios
from pathlib import Path
from typing import Final, TextIO

import anyio

from ...core.wording import question_facts, question_title
from ...events import Question
from .screen import Style, styled

_STDIN: Final = 0
_MARK_PASTES: Final = "\x1b[?2004h"
_UNMARK_PASTES: Final = "\x1b[?2004l"


async def ask(question: Question) -> bool | None:
    """The person's answer, or None if the terminal closed first."""
    # The question goes to the terminal that answers it, wherever stderr was redirected to.
    with Path(os.ttyname(_STDIN)).open("w", encoding="utf-8", buffering=1) as tty:
        _say(tty, f"\n{question_title(question.request)}", "bold")
        for label, value in question_facts(question.request):
            _say(tty, f"  {label + ':':<13}{value}".replace("\n", "\n" + " " * 13 + "| "))
        if question.preview:
            _say(tty, "  Type v to see the exact text first.", "dim")
        tty.write(_MARK_PASTES)
        try:
            while (line := await _read_line(tty)) == b"v" and question.preview:
                _say(tty, "| " + question.preview.replace("\n", "\n| "))
                _say(tty, question_title(question.request), "bold")
        finally:
            tty.write(f"{_UNMARK_PASTES}\n")
            termios.tcflush(_STDIN, termios.TCIFLUSH)
    return None if line is None else line in (b"y", b"yes")


async def _read_line(tty: TextIO) -> bytes | None:
    termios.tcflush(_STDIN, termios.TCIFLUSH)
    print("Allow? [y/N] ", end="", file=tty, flush=True)
    await anyio.wait_readable(_STDIN)
    line = os.read(_STDIN, 4096)
    return line.strip().lower() if line else None


def _say(tty: TextIO, text: str, style: Style = "plain") -> None:
    print(styled(text, style, tty), file=tty)
