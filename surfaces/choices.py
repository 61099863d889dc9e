"""Building up a choice of what to send, one step at a time. The session says what it comes to."""

import os
import re
from collections.abc import Iterable
from typing import Final

from msgspec.structs import replace

from ..core.consent.budget import USUAL_BYTES
from ..core.text import size_text
from ..events import Choice, Offer, Part, Question, SaysoError, Trim
from ..session.surface import Link

OFFERS: Final = {
    "advice": Choice("advice"),
    "files": Choice("files"),
    "task": Choice("task"),
    "once": Choice(once=True),
    "budget": Choice(budget=USUAL_BYTES),
}
KEYS: Final = {name[0]: choice for name, choice in OFFERS.items()}


def name_of(offered: Choice) -> str:
    return next(name for name, choice in OFFERS.items() if choice == offered)


def key_of(offered: Choice) -> str:
    return name_of(offered)[0]


def smallest_first(offers: Iterable[Offer]) -> list[Offer]:
    return sorted(offers, key=lambda offer: [*OFFERS].index(name_of(offer.choice)))


def is_taken(offer: Offer, question: Question) -> bool:
    """Whether the question's choice is already of the offer's kind."""
    if offer.choice.once:
        return question.request.once
    return (
        bool(question.choice.budget)
        if offer.choice.budget
        else offer.choice.send == question.choice.send
    )


def with_offer(choice: Choice, offered: Choice) -> Choice:
    if offered.once:
        return replace(choice, once=not choice.once)
    if offered.budget:
        return replace(choice, budget=0 if choice.budget else offered.budget, folders=())
    return replace(_unedited(choice), send=offered.send, only=(), budget=0, folders=())


def with_budget(choice: Choice, size: str, *folders: str) -> Choice:
    """The choice with a budget of a typed size, such as 30k, and these folders if any are given."""
    if not (typed := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([km]?)b?", size.strip().lower())):
        raise SaysoError(f"{size!r} is not a size. Give bytes, as in 8000 or 30k.")
    budget = round(float(typed[1]) * {"": 1, "k": 1e3, "m": 1e6}[typed[2]])
    return replace(choice, budget=budget, folders=(folders or choice.folders) if budget else ())


def with_folder(choice: Choice, path: str) -> Choice:
    """The choice, with one of its budget's folders ticked or unticked."""
    ticked = {*map(os.path.normpath, choice.folders)}
    if not (folders := ticked ^ {path := os.path.normpath(path)}):
        raise SaysoError("Tick at least one folder, or give no budget.")
    return replace(choice, folders=tuple(sorted(folders - ({"."} - {path}))))


def file_rows(question: Question, paths: Iterable[str] = ()) -> dict[str, str]:
    """The `paths` that were listed before, then the proposed and the chosen ones, with labels."""
    proposed = (path for offer in question.offers for path in offer.only)
    sizes = {path: f" ({size_text(size)})" for path, size in question.sizes.items()}
    return {p: p + sizes.get(p, "") for p in (*paths, *proposed, *question.choice.only)}


def with_files(question: Question, *paths: str) -> Choice:
    """The choice of only some files, with each of these ticked or unticked."""
    choice = _unedited(question.choice)
    proposed = (path for offer in question.offers for path in offer.only)
    ticked = {path.rstrip("/") for path in choice.only or proposed}
    if not (only := ticked ^ {os.path.normpath(path) for path in paths}):
        raise SaysoError("Tick at least one file, or choose advice only.")
    return replace(choice, send="files", only=tuple(sorted(only)), budget=0, folders=())


def with_toggled(choice: Choice, *parts: Part) -> Choice:
    """The choice, with each of these turns or files ticked or unticked."""
    without = set(_unedited(choice).without) ^ {part.id for part in parts}
    return replace(choice, without=tuple(sorted(without)))


def with_text(question: Question, text: str) -> Choice:
    is_same = text.rstrip("\n") == question.editable.rstrip("\n")  # Editors add a last newline.
    return question.choice if is_same else replace(question.choice, text=text)


async def revised(link: Link, question: Question, choice: Choice) -> Question:
    """The question as it would be with this choice, which only the session can work out."""
    receipt = await link.send(Trim(question.request.request, choice))
    if receipt.question is None:
        raise SaysoError(receipt.message)
    return receipt.question


def _unedited(choice: Choice) -> Choice:
    if choice.text is not None:
        raise SaysoError("That would lose your edits. Go on editing, or start again.")
    return choice
