"""Asking a model that does not work well with tools: three plain ones, and edits as code blocks."""

import re
from typing import Final

from msgspec.structs import replace

from ..core.handoff import Brief, task_text
from ..patterns import regex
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
_REPLY_TOKENS: Final = 1_500
_TEMPERATURE: Final = 0.2

_ASKS: Final = regex(
    r"\A\W*(explain|describe|show|tell|what|where|which|why|how|review|summari[sz]e)\b"
    r"|[?\N{FULLWIDTH QUESTION MARK}]\s*\Z"
    r"|\b(do not|don't|without) (chang|edit|modif|touch)\w* (any|the code|the file|it\b)"
    r"|\b(propose|suggest|give (me )?an example)\b",
    re.IGNORECASE,
)
_REQUESTS: Final = regex(
    r"\b(can|could|would|will) you (please )?"
    r"(?!please|explain|describe|show|tell|review|suggest|propose|give)",
    re.IGNORECASE,
)


def plain_style(brief: Brief) -> Style:
    """The code comes first and the request last, since a small model heeds what it read last."""
    shown = task_text(replace(brief, prompt="")).strip()
    only_answers = brief.is_plan or (is_question(brief.prompt) and not brief.is_failing)
    close = _ANSWER if only_answers else _CHANGE
    task = f"{shown}\n\n{brief.prompt}\n\n{close}" if shown else brief.prompt
    return Style(_SYSTEM, task, _REPLY_TOKENS, _TEMPERATURE)


def is_question(prompt: str) -> bool:
    """Whether code in the reply would be part of an answer, and no edit."""
    return bool(_ASKS.search(prompt)) and not _REQUESTS.search(prompt)
