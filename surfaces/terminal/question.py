"""A question on the plain terminal.

Only a line that is exactly "y" or "yes", typed after the question is on screen, approves. What was
typed ahead is thrown away, and so is a paste, known by its markers or by its several lines.
"""

import os
import select
import shlex
import termios
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final, TextIO

import anyio

from ...core.words.wording import offered, question_facts, question_title
from ...events import Answer, Choice, Question, SaysoError
from ...session.surface import Link
from ...textfile import read_text
from .. import choices
from .screen import Style, styled

_STDIN: Final = 0
_MARK_PASTES: Final = "\x1b[?2004h"
_UNMARK_PASTES: Final = "\x1b[?2004l"
_EDITOR_GRACE_S: Final = 2
_PASTE_OVER_S: Final = 0.3


async def ask(question: Question, link: Link) -> Answer:
    """Ask a question on the terminal. The answer abstains if the terminal closes first."""
    # The question goes to the terminal that answers it, wherever stderr was redirected to.
    with Path(os.ttyname(_STDIN)).open("w", encoding="utf-8", buffering=1) as tty:
        dialogue = _QuestionDialogue(question, link, tty)
        dialogue.show()
        try:
            while (line := await dialogue.read_line()) and await dialogue.obey(line):
                pass
        finally:
            tty.write(f"{_UNMARK_PASTES}\n")
            termios.tcflush(_STDIN, termios.TCIFLUSH)
    request = question.request
    match None if line is None else line.split(maxsplit=1):
        case None:
            return Answer(request.request, None)
        case [word] if word.lower() in ("y", "yes"):
            return Answer(request.request, True, dialogue.question.choice)
        case [word] if word.lower() in ("a", "always") and request.scopes:
            return Answer(request.request, True, always=True)
        case [word] if word.lower() in ("p", "project") and request.project:
            return Answer(request.request, True, in_project=True)
        case [word, note] if word.lower().rstrip(",:.") in ("n", "no"):
            return Answer(request.request, False, note=note)
        case _:
            return Answer(request.request, False)


class _QuestionDialogue:
    def __init__(self, question: Question, link: Link, tty: TextIO) -> None:
        self.question, self._link, self._tty = question, link, tty
        self._files: dict[str, str] = {}
        """The files that have been listed, each of which keeps its number."""

    def show(self) -> None:
        question = self.question
        self._say(f"\n{question_title(question.request)}", "bold")
        has_list = bool(question.choice.only and question.request.view)
        for label, value in question_facts(question.request):
            if has_list and label == "Only":
                continue
            self._say(f"  {label + ':':<13}{value}".replace("\n", "\n" + " " * 13 + "| "))
        if has_list:
            self._list_files()
        if not question.request.leg:
            always = "a for always, " if question.request.scopes else ""
            always += "p for always in this project, " if question.request.project else ""
            always += "or " if always else ""
            self._say(f"  Type {always}n and a note for the model.", "dim")
            return
        if question.request.is_interactive:
            return
        others = (each for each in question.offers if not choices.is_taken(each, question))
        keys = [f"{choices.key_of(each.choice)}  {offered(each)}" for each in others]
        keys += (
            ["f PATH…  Tick or untick files that it may see, by path or number"]
            if question.request.view
            else []
        )
        if any(each.choice.budget for each in question.offers):
            keys += ["b SIZE FOLDER…  Another budget, as in: b 30k src tests"]
        keys += ["u  Untick turns and files"] if question.parts else []
        keys += ["e  Edit the text"]
        keys += ["r  Start again"] if question.choice.is_narrow else []
        self._say("  Type v to see the exact text first. To send less, type:", "dim")
        self._say("\n".join(f"    {key}" for key in keys), "dim")

    async def read_line(self) -> str | None:
        while True:
            termios.tcflush(_STDIN, termios.TCIFLUSH)
            print(f"{_MARK_PASTES}Allow? [y/N] ", end="", file=self._tty, flush=True)
            await anyio.wait_readable(_STDIN)
            if not (line := os.read(_STDIN, 4096)):
                return None
            if b"\x1b[20" not in line and not select.select([_STDIN], [], [], 0)[0]:
                return line.decode(errors="replace").strip()
            await _let_paste_pass()
            self._say("\nA paste answers nothing. Type your answer.", "dim")

    async def obey(self, line: str) -> bool:
        """Show or change the handoff's text. False if the line asks for neither, and so answers."""
        question = self.question
        offers = {choices.key_of(each.choice): each.choice for each in question.offers}
        try:
            match line.lower().split() if question.request.leg else []:
                case ["v"]:
                    self._say("| " + question.preview.replace("\n", "\n| "))
                    self._say(question_title(question.request), "bold")
                case ["f"] if question.choice.only and question.request.view:
                    self._list_files()
                case [key] if key in offers:
                    await self._choose(choices.with_offer(question.choice, offers[key]))
                case ["f", *_]:
                    await self._tick_files(shlex.split(line)[1:])
                case ["b"]:  # It is not on offer, and the session says why.
                    await self._choose(choices.with_offer(question.choice, choices.KEYS["b"]))
                case ["b", *_]:
                    await self._choose(choices.with_budget(question.choice, *shlex.split(line)[1:]))
                case ["u", *numbers]:
                    await self._untick(numbers)
                case ["e"]:
                    await self._edit()
                case ["r"]:
                    await self._choose(Choice())
                case _:
                    return False
        except (SaysoError, OSError, ValueError) as error:
            self._say(str(error), "red")
        return True

    async def _choose(self, choice: Choice) -> None:
        self.question = await choices.revised(self._link, self.question, choice)
        self.show()

    def _list_files(self) -> None:
        question = self.question
        self._files = choices.file_rows(question, self._files)
        self._say("  It may see:")
        for number, (path, label) in enumerate(self._files.items(), 1):
            self._say(f"  {number:>3} [{'x' if path in question.choice.only else ' '}] {label}")

    async def _tick_files(self, words: list[str]) -> None:
        if not self.question.request.view:
            raise SaysoError("With this choice there are no files to tick.")
        if not words:
            raise SaysoError("sayso has no files to propose. Name some, as in: f src/app.py")
        listed = {str(number): path for number, path in enumerate(self._files, 1)}
        await self._choose(choices.with_files(self.question, *(listed.get(w, w) for w in words)))

    async def _untick(self, numbers: list[str]) -> None:
        parts = {str(number): part for number, part in enumerate(self.question.parts, 1)}
        numbers = " ".join(numbers).replace(",", " ").split()
        if unknown := [number for number in numbers if number not in parts]:
            raise SaysoError(f"There is no part {unknown[0]}. Type u to list them.")
        if numbers:
            await self._choose(
                choices.with_toggled(self.question.choice, *map(parts.__getitem__, numbers))
            )
        for number, part in parts.items():
            tick = " " if part.id in self.question.choice.without else "x"
            self._say(f"  {number:>3} [{tick}] {part.label}")
        self._say("  Type u and some numbers, as in: u 1 3", "dim")

    async def _edit(self) -> None:
        question = await choices.revised(self._link, self.question, self.question.choice)
        self._tty.write(_UNMARK_PASTES)
        self._tty.flush()
        with TemporaryDirectory(prefix="sayso-") as folder:
            file = Path(folder, "handoff.md")
            await anyio.Path(file).write_text(question.editable, "utf-8")
            await _run_editor(file, self._tty)
            await self._choose(choices.with_text(question, read_text(file)))

    def _say(self, text: str, style: Style = "plain") -> None:
        print(styled(text, style, self._tty), file=self._tty)


async def _let_paste_pass() -> None:
    while True:
        termios.tcflush(_STDIN, termios.TCIFLUSH)
        with anyio.move_on_after(_PASTE_OVER_S) as quiet:
            await anyio.wait_readable(_STDIN)
        if quiet.cancelled_caught or not os.isatty(_STDIN):
            return


async def _run_editor(file: Path, tty: TextIO) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    command = ["sh", "-c", f'exec {editor} "$1"', "sh", file]
    async with await anyio.open_process(command, stdin=None, stdout=tty, stderr=tty) as process:
        try:
            await process.wait()
        finally:
            if process.returncode is None:  # The question has closed. Let it restore the terminal.
                process.terminate()
                with anyio.move_on_after(_EDITOR_GRACE_S, shield=True):
                    await process.wait()
    if process.returncode:
        raise SaysoError(f"{editor} failed, so the text is as it was. EDITOR names another editor.")
