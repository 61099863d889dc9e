"""What a model's English says that it is doing. No I/O."""

import re
from typing import Final

from ..patterns import regex

_TAIL: Final = 400
_SENTENCE_END: Final = regex(r"(?<=[.!?])\s+|\n")
_STEPS: Final = regex(r"(?:\n+[ \t]*(?:\d+[.)]|[-*]) [^\n]*)+\Z")
_INTENT: Final = regex(
    r"\b(?:let me|let['’]s|let us|(?:I|we)(?:['’]ll| will| shall| need to| must| have to)"
    r"|I should|I(?:['’]m| am)(?: now)? (?:going|about) to)"
    r"(?:,? (?:now|first|next|then|also|just|quickly|need to|have to|go ahead and|try to))*,? "
    r"(?P<verb>\w+)"
    r"|^\W*(?:(?:now|first|next),? )?(?:I(?:['’]m| am) (?:now )?)?"
    r"(?:read|open|check|look|search|runn|call|edit|writ|fix|updat)ing\b.*(?::|\.\.\.|…)$",
    re.IGNORECASE,
)
_NO_ACTION: Final = regex(
    r"know|not|never|be|leave|stop|wait|keep|remember|assume|say|note|mention|point|admit"
    r"|explain|summari[sz]e|recap|clarify|answer|gladly|happily",
    re.IGNORECASE,
)
_UP_TO_THE_USER: Final = regex(
    r"\?$|\b(?:(?:if|once|when|unless|after|until) you|let me know|tell me|please|next time)\b",
    re.IGNORECASE,
)
_EXAMPLE: Final = regex(
    r"\b(?:examples?(?![./_-]\w)|e\.g|for instance|like (?:this|so)|looks? like"
    r"|(?:you|one|I) (?:would|could)|you can)\b",
    re.IGNORECASE,
)


def announces(text: str) -> bool:
    """Whether a reply ends by saying what it is about to do, and so is no answer yet."""
    tail = text.rstrip()[-_TAIL:]
    if _UP_TO_THE_USER.search(_last_sentence(tail)):
        return False
    return tail.endswith(":") or _intends(_STEPS.sub("", tail))


def leads_to_a_call(text: str) -> bool:
    """Whether what comes after this text is meant to be done."""
    return _intends(text) and not _EXAMPLE.search(_last_sentence(text))


def leads_to_an_example(text: str) -> bool:
    """Whether what comes after this text is only being shown."""
    last = _last_sentence(text)
    return bool(_EXAMPLE.search(last)) or (last.endswith(":") and not _intends(last))


def _intends(text: str) -> bool:
    verbs = (found["verb"] or "" for found in _INTENT.finditer(_last_sentence(text)))
    return not all(map(_NO_ACTION.fullmatch, verbs))


def _last_sentence(text: str) -> str:
    return _SENTENCE_END.split(text.rstrip()[-_TAIL:])[-1]
