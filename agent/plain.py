"""Asking a model that does not work well with tools: three plain ones, and edits as code blocks."""

from typing import Final

from msgspec.structs import replace

from ..core.handoff import Brief, task_text
from .messages import Style

_SYSTEM: Final = """\
You are a coding assistant in the user's project. Be brief.
To change or create a file, write its path on a line, and then a code block with the new file, \
or with only the functions or lines that change. Give one block for each file.
If you need something that is not shown, reply with just one of these lines:
read_file("path")
search("text")
shell("command")
If the task is beyond you, reply: escalate("why")"""
_ANSWER: Final = "Answer briefly."
_CHANGE: Final = (
    "For each file that must change, give its path and a code block with only the new or changed "
    "functions or lines."
)
_EITHER: Final = (
    "If that is a question, answer it briefly. If files must change, give the path of each and a "
    "code block with only the new or changed functions or lines."
)
_REPLY_TOKENS: Final = 1_500
_TEMPERATURE: Final = 0.2


def plain_style(brief: Brief) -> Style:
    """The code comes first and the request last, since a small model heeds what it read last."""
    shown = task_text(replace(brief, prompt="")).strip()
    close = _ANSWER if brief.is_plan else _CHANGE if brief.is_failing else _EITHER
    task = f"{shown}\n\n{brief.prompt}\n\n{close}" if shown else brief.prompt
    return Style(_SYSTEM, task, _REPLY_TOKENS, _TEMPERATURE)
