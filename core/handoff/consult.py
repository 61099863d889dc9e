"""The first question that an adviser gets: the task, its failure, what was tried, and some code."""

from typing import Final

from ...events import Tried
from ..check.output import gist
from ..text import clip, one_line, start_of
from ..words.wording import CAUSE
from .brief import Attachment, Brief, excerpt_text, files_quoted
from .rounds import HOW_TO_ASK, answer_for

ADVISER: Final = "You advise on code. You have no tools, and see only the message."
"""An adviser's system prompt."""

CODE_BYTES: Final = 3_900
_BYTES: Final = 5_200
"""The most that a question holds beside the task. With a short one, a request is under 6 kB."""
_FAILURE_BYTES: Final = 800
_EDIT_BYTES: Final = 400
_CLOSE: Final = (
    "A small model will act on your answer. Be brief. If code is at fault, say why, and give the "
    "fix as a unified diff."
)


def failure_in(brief: Brief) -> str:
    """The check's output, or else that of the last command that failed."""
    if brief.check and not brief.check.passed:
        return brief.check.output
    return next((tried.failure for tried in reversed(brief.tried) if tried.failure), "")


def question_for(brief: Brief) -> Brief:
    """An adviser's question, with the task uncut. Withhold secrets first: a cut could hide one."""
    if brief.round > 1:
        return answer_for(brief)
    parts, quoted = list[str](), list[Attachment]()
    if failure := gist(failure_in(brief), _FAILURE_BYTES):
        parts.append(f"It fails with:\n{failure}")
    for tried in brief.tried[-1:]:
        edit = start_of(_changed_lines(tried.diff), _EDIT_BYTES)
        parts.append(_what_was_tried(tried, edit))
        quoted += (Attachment(p, edit) for p in files_quoted(edit, tried.diff, tried.files) if edit)
    close = f"{_CLOSE if failure or brief.tried else 'Be brief.'} {HOW_TO_ASK}"
    for excerpt in brief.evidence:
        if len("".join([*parts, excerpt_text(excerpt), close]).encode()) <= _BYTES:
            parts.append(excerpt_text(excerpt))
            quoted.append(Attachment(excerpt.path, excerpt.text))
    text = "\n\n".join([brief.prompt, *parts, close])
    return Brief(text, withheld=brief.withheld, is_consult=True, quoted=tuple(quoted))


def _changed_lines(diff: str) -> str:
    changed = (line for line in diff.split("\n") if line.startswith(("+", "-")))
    return "\n".join(line for line in changed if not line.startswith("--- a/"))


def _what_was_tried(tried: Tried, edit: str) -> str:
    head = f"The small model has tried, and {CAUSE[tried.cause]}. {one_line(tried.reason, 200)}"
    if edit:
        return f"{head.strip()}\nIts last edit, now taken back:\n{edit}"
    steps = clip(", ".join(dict.fromkeys(tried.steps)), _EDIT_BYTES // 2)
    return f"{head.strip()}\nIts steps: {steps}" if steps else head.strip()
