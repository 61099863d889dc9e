"""Short, fresh tries at a failing check, for a model that does not work well with tools.

Each try is one request with no tools. The code and the failure come first and never change, so the
server reads them once, and only the last sentence says what to write: one corrected line, which is
quick, or a whole function, which can do more. Where the server takes a grammar, a line try must
name a line that exists. The check is the judge, so a miss costs only seconds.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from ...core.check.output import gist
from ...core.check.verdict import is_test_file
from ...core.handoff.brief import Brief, advice_text, attachment_text, excerpt_text
from ...patterns import regex
from ...workspace.files.outline import outline
from ..context_window import tokens_in
from ..messages import PromptStyle
from ..parsing.reply import ModelCall
from .code_blocks import edit_call
from .evidence import is_quoted_test
from .splice import Splice, SpliceTarget, indented

_SYSTEM: Final = "You fix bugs."
_ASK_FOR_LINE: Final = (
    "One line is wrong. Reply in this form:\nWrong line: `...`\nCorrected line: `...`"
)
_ASK_FOR_FUNCTION: Final = (
    "Say in one sentence what the bug is. Then give the fixed function in a code block, and stop."
)
_LINE_FIX: Final = regex(
    r"Wrong line\W*?`([^`\n]+)`\W*Corrected line\W*?`([^`\n]+)`", re.IGNORECASE
)
_FUNCTION_GRAMMAR: Final = r"""
root ::= [^\n]{1,300} "\n"+ ([^\n`]{1,60} "\n"+)? "```" [a-z]* "\n" line+ "```" "\n"{0,2}
line ::= ([^`\n] [^\n]*)? "\n"
"""
_FAILURE_BYTES: Final = 800
_ADVICE_BYTES: Final = 2_000
_ADVISED_TRIES: Final = 4
_LINE_TOKENS: Final = 120
_SENTENCE_TOKENS: Final = 150
_MAX_GUESSES: Final = 3
"""How many fixes are tried on one line, before the model is made to look at the others."""
_NOTHING_TO_FIX: Final = regex(r"(#|//|/?\*|@).*|\W*(else|try|finally|end|do)?\W*|.*`.*")


def can_repair(brief: Brief) -> bool:
    """Whether a task suits short tries: its check fails, and code other than tests is shown."""
    shown = (each.path for each in (*brief.attached, *brief.evidence))
    return brief.is_failing and not all(map(is_test_file, shown))


class Repair:
    """Plans a model's short tries at a failing check, and remembers what was tried."""

    def __init__(self, brief: Brief) -> None:
        assert brief.check
        failure = gist(brief.check.output, _FAILURE_BYTES)
        code = (each for each in brief.evidence if not is_quoted_test(each, failure))
        parts = [brief.prompt, *map(attachment_text, brief.attached), *map(excerpt_text, code)]
        parts.append(f"The check fails:\n{failure}")
        # Last, so that the server need not read again what it read for the tries before.
        parts += [advice_text(brief.advice, _ADVICE_BYTES)] if brief.advice else ()
        self._task = "\n\n".join(parts)
        self._advice = brief.advice.text if brief.advice else ""
        longest = max(tokens_in(each.text) for each in (*brief.attached, *brief.evidence))
        self._function_tokens = _SENTENCE_TOKENS + min(longest * 3 // 2, 1_500)
        self._suspects = [each.text for each in (*brief.attached, *brief.evidence)]
        self._tries = self._since_function = 0
        self._tried: set[tuple[str, int, str]] = set()
        self._asked: set[str] = set()
        self._guesses: Counter[tuple[str, int]] = Counter()

    def next_style(self, targets: Sequence[SpliceTarget]) -> PromptStyle:
        self._tries += 1
        guessed = self._guesses
        lines = [line for at, line in _suspect_lines(targets) if guessed[at] < _MAX_GUESSES]
        # The more code there is, the longer a function takes, and the more lines are worth a try.
        due = max(len(lines) // 4, 3 if _ASK_FOR_FUNCTION in self._asked else 2)
        if lines and self._since_function < due:
            self._since_function += 1
            return self._style(_ASK_FOR_LINE, _LINE_TOKENS, _line_grammar(self._likeliest(lines)))
        self._since_function = 0
        return self._style(_ASK_FOR_FUNCTION, self._function_tokens, _FUNCTION_GRAMMAR)

    def calls(self, reply: str, targets: Sequence[SpliceTarget]) -> list[ModelCall]:
        """The edit call for a reply that corrects one line, unless that fix was tried before."""
        if not (found := _LINE_FIX.search(reply)):
            return []
        old, new = found[1].strip(), found[2].strip()
        places = [(t, n) for t in targets for n in t.shown if t.lines[n].strip() == old]
        if not places:
            return []
        # A line that stands in several places is tried in each in turn.
        places.sort(key=lambda place: self._guesses[place[0].path, place[1]])
        untried = [(t, n) for t, n in places if (t.path, n, new) not in self._tried]
        target, n = (untried or places)[0]
        self._guesses[target.path, n] += 2 if new == old else 1
        if not untried:
            return []
        self._tried.add((target.path, n, new))
        splice = Splice(n, n + 1, indented([new], "", target.lines[n]))
        call = edit_call(target, target.with_splices([splice]))
        return [call] if call else []

    def _style(self, form: str, tokens: int, grammar: str) -> PromptStyle:
        # The likeliest answer first, and then enough heat for the others to differ from it.
        temperature = 0.9 if form in self._asked else 0.2
        self._asked.add(form)
        return PromptStyle(_SYSTEM, f"{self._task}\n\n{form}", tokens, temperature, grammar, False)

    def _likeliest(self, lines: Sequence[str]) -> list[str]:
        """The lines to offer first: those that advice quotes, or else the first suspects'."""
        if self._tries <= _ADVISED_TRIES and (quoted := [x for x in lines if x in self._advice]):
            return [*dict.fromkeys(quoted)]
        text = "\n".join(self._suspects[: 2 + self._tries // 6])
        return [*dict.fromkeys([line for line in lines if line in text] or lines)]


def _suspect_lines(targets: Sequence[SpliceTarget]) -> Iterator[tuple[tuple[str, int], str]]:
    for target in (each for each in targets if not is_test_file(each.path)):
        for n in _code_lines(target):
            if not _NOTHING_TO_FIX.fullmatch(line := target.lines[n].strip()):
                yield (target.path, n), line


def _code_lines(target: SpliceTarget) -> list[int]:
    """The shown lines but for headers, and for prose in a string of several lines."""
    headers = {d.header for d in outline(target.path, target.text) if d.end - d.header > 1}
    prose = {
        n
        for found in re.finditer(r'(?ms)^ *r?""".*?"""', target.text)
        for first in [target.text.count("\n", 0, found.start())]
        for n in range(first, first + found[0].count("\n") + 1)
    }
    return [n for n in target.shown if n not in headers and n not in prose]


def _line_grammar(lines: Sequence[str]) -> str:
    return rf'root ::= "Wrong line: `" {_one_of(lines)} "`\nCorrected line: `" [^`\n]+ "`"'


def _one_of(texts: Sequence[str]) -> str:
    return f"({' | '.join(json.dumps(text, ensure_ascii=False) for text in texts)})"
