"""Short, fresh tries at a failing check, for a model that does not work well with tools.

Each try is one request with no tools. The code and the failure come first and never change, so the
server reads them once, and only the last sentence says what to write: one corrected line, which is
quick, or a whole function, which can do more. The check is the judge, so a miss costs only seconds.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Final

from ..core.check_output import gist
from ..core.endings import is_test_file
from ..core.handoff import Brief, Excerpt, attachment_text, excerpt_text
from ..workspace.outline import outline
from .blocks import edit_call
from .context_window import tokens_in
from .messages import Style
from .reply import Call
from .splice import Splice, Target, indented

_SYSTEM: Final = "You fix bugs."
_ASK_FOR_LINE: Final = (
    "One line is wrong. Reply in this form:\nWrong line: `...`\nCorrected line: `...`"
)
_ASK_FOR_FUNCTION: Final = (
    "Say in one sentence what the bug is. Then give the fixed function in a code block, and stop."
)
_LINE_FIX: Final = re.compile(
    r"Wrong line\W*?`([^`\n]+)`\W*Corrected line\W*?`([^`\n]+)`", re.IGNORECASE
)
_FUNCTION_GRAMMAR: Final = r"""
root ::= [^\n]{1,300} "\n"+ ([^\n`]{1,60} "\n"+)? "```" [a-z]* "\n" line+ "```" "\n"{0,2}
line ::= ([^`\n] [^\n]*)? "\n"
"""
_FAILURE_BYTES: Final = 800
_LINE_TOKENS: Final = 120
_SENTENCE_TOKENS: Final = 150
_MAX_GUESSES: Final = 3
"""At one line, before the model is made to look at the others."""
_NOTHING_TO_FIX: Final = re.compile(r"(#|//|/?\*|@).*|\W*(else|try|finally|end|do)?\W*|.*`.*")


def can_repair(brief: Brief) -> bool:
    shown = (each.path for each in (*brief.attached, *brief.evidence))
    return brief.is_failing and not all(map(is_test_file, shown))


class Repair:
    def __init__(self, brief: Brief) -> None:
        assert brief.check
        failure = gist(brief.check.output, _FAILURE_BYTES)
        code = (each for each in brief.evidence if not _is_quoted_test(each, failure))
        parts = [brief.prompt, *map(attachment_text, brief.attached), *map(excerpt_text, code)]
        self._task = "\n\n".join([*parts, f"The check fails:\n{failure}"])
        longest = max(tokens_in(each.text) for each in (*brief.attached, *brief.evidence))
        self._function_tokens = _SENTENCE_TOKENS + min(longest * 3 // 2, 1_500)
        self._suspects = [each.text for each in (*brief.attached, *brief.evidence)]
        self._tries = self._since_function = 0
        self._asked: set[str] = set()
        self._guesses: Counter[tuple[str, int]] = Counter()

    def next_style(self, targets: Sequence[Target]) -> Style:
        lines = self._open_lines(targets)
        # The more code there is, the longer a function takes, and the more lines are worth a try.
        due = max(len(lines) // 4, 4 if _ASK_FOR_FUNCTION in self._asked else 2)
        form = _ASK_FOR_LINE if lines and self._since_function < due else _ASK_FOR_FUNCTION
        self._since_function = self._since_function + 1 if form is _ASK_FOR_LINE else 0
        self._tries += 1
        # The choice starts with the likeliest suspects, and widens.
        likeliest = "\n".join(self._suspects[: 2 + self._tries // 3])
        lines = [line for line in lines if line in likeliest] or lines
        # The likeliest answer first, and then enough heat for the others to differ from it.
        temperature = 0.9 if form in self._asked else 0.2
        self._asked.add(form)
        task = f"{self._task}\n\n{form}"
        if form is _ASK_FOR_LINE:
            return Style(_SYSTEM, task, _LINE_TOKENS, temperature, _line_grammar(lines), False)
        return Style(_SYSTEM, task, self._function_tokens, temperature, _FUNCTION_GRAMMAR, False)

    def calls(self, reply: str, targets: Sequence[Target]) -> list[Call]:
        """The edit in a reply that corrects one line."""
        if not (found := _LINE_FIX.search(reply)):
            return []
        old, new = found[1].strip(), found[2].strip()
        places = [(t, n) for t in targets for n in t.shown if t.lines[n].strip() == old]
        if not places:
            return []
        # A line that stands in several places is tried in each in turn.
        target, n = min(places, key=lambda place: self._guesses[place[0].path, place[1]])
        self._guesses[target.path, n] += 2 if new == old else 1
        splice = Splice(n, n + 1, indented([new], "", target.lines[n]))
        call = edit_call(target, target.with_splices([splice]))
        return [call] if call else []

    def _open_lines(self, targets: Sequence[Target]) -> list[str]:
        lines = (
            target.lines[n].strip()
            for target in targets
            if not is_test_file(target.path)
            for n in _code_lines(target)
            if self._guesses[target.path, n] < _MAX_GUESSES
        )
        return [line for line in dict.fromkeys(lines) if not _NOTHING_TO_FIX.fullmatch(line)]


def _code_lines(target: Target) -> list[int]:
    """The shown lines but for headers, and for prose in a string of several lines."""
    headers = {d.header for d in outline(target.path, target.text) if d.end - d.header > 1}
    prose = {
        n
        for found in re.finditer(r'(?ms)^ *r?""".*?"""', target.text)
        for first in [target.text.count("\n", 0, found.start())]
        for n in range(first, first + found[0].count("\n") + 1)
    }
    return [n for n in target.shown if n not in headers and n not in prose]


def _is_quoted_test(excerpt: Excerpt, failure: str) -> bool:
    """Whether the failure says as much as the test would."""
    return is_test_file(excerpt.path) and excerpt.text.strip().split("\n")[-1].strip() in failure


def _line_grammar(lines: Sequence[str]) -> str:
    choices = " | ".join(json.dumps(line, ensure_ascii=False) for line in lines)
    return rf'root ::= "Wrong line: `" ({choices}) "`\nCorrected line: `" [^`\n]+ "`"'
