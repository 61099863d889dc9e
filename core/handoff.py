"""What an engine is given: the conversation, the task, and what earlier attempts tried."""

from collections import deque
from collections.abc import Callable
from typing import Any, Final, assert_never

from msgspec.structs import replace

from ..events import Asked, Changed, CheckFinished, Entry, Said, Tried, Used, Value
from .check_output import gist
from .text import backticks, clip, one_line

_EXCERPT_BYTES: Final = 4_000
_DIFF_BYTES: Final = 20_000
_ON_COPY: Final = (
    "[You work in a copy of the project, with no private files and no git history. Large ignored "
    "files and folders are empty. Your edits are merged back when you are done, but not commits or "
    "changes to dependency folders.]"
)


class Attachment(Value, frozen=True):
    path: str
    text: str


class Excerpt(Value, frozen=True):
    """Code that the prompt or the failing check points to."""

    path: str
    text: str
    first: int
    last: int
    """Its lines, counted from 1."""
    is_whole: bool = False

    @property
    def place(self) -> str:
        return self.path if self.is_whole else f"{self.path}:{self.first}-{self.last}"


class ToolSpec(Value, frozen=True):
    """A tool of an MCP server."""

    name: str
    description: str
    parameters: dict[str, Any]


class Brief(Value, frozen=True):
    """All that a turn has to tell its next engine, before it is put in that engine's form."""

    prompt: str
    history: tuple[Entry, ...] = ()
    tried: tuple[Tried, ...] = ()
    check: CheckFinished | None = None
    """The check as it ran before any engine."""
    instructions: tuple[Attachment, ...] = ()
    """The project's standing instructions, such as AGENTS.md."""
    attached: tuple[Attachment, ...] = ()
    """The files that the prompt names with an @."""
    evidence: tuple[Excerpt, ...] = ()
    tools: tuple[ToolSpec, ...] = ()
    withheld: tuple[str, ...] = ()
    thread: str | None = None
    """The engine's own conversation, to be resumed. `history` is then only what it missed."""
    basis: str = ""
    """A digest of all that must stay the same for a conversation to be resumed."""
    listing: str = ""
    """The names of the workspace's files, for an engine that cannot look."""
    is_cut: bool = False
    """The start of the history was left out."""
    on_copy: bool = False

    @property
    def is_failing(self) -> bool:
        return self.check is not None and not self.check.passed

    @property
    def files(self) -> tuple[str, ...]:
        """The files whose text the brief may hold."""
        entries = (e for e in (*self.history, *self.tried) if not isinstance(e, Asked | Said))
        paths = {path for entry in entries for path in entry.files}
        paths |= {each.path for each in (*self.instructions, *self.attached, *self.evidence)}
        return tuple(sorted(paths - set(self.withheld)))


class Handoff(Value, frozen=True):
    """A brief in one engine's form. A person who is asked sees exactly this."""

    brief: Brief
    text: str
    size: int
    """The bytes of the first message to the engine."""


def as_text(brief: Brief) -> Handoff:
    """The handoff for an engine that takes a single prompt."""
    parts = list(map(attachment_text, brief.instructions))
    if brief.listing:
        parts.append(f"# The project's files\n\n{brief.listing}")
    if brief.history or brief.is_cut:
        parts.append("# Since you last worked" if brief.thread else "# The conversation so far")
        if brief.is_cut:
            parts.append("[Its start is left out.]")
        parts += [*map(entry_text, brief.history), "# The task now"]
    text = "\n\n".join([*parts, task_text(brief), *[_ON_COPY] * brief.on_copy])
    return Handoff(brief, text, len(text.encode()))


def within_budget(
    brief: Brief, budget: int, clean: Callable[[Entry], Entry] = lambda entry: entry
) -> Brief:
    """Leave out the oldest history until `as_text` gives at most `budget` bytes.

    The task itself is never cut: half a prompt asks for something else. An entry passes `clean`
    before it is shortened, which could cut a secret past recognition.
    """
    room = budget - as_text(replace(brief, history=(), is_cut=True)).size
    kept: deque[Entry] = deque()
    for entry in map(clean, reversed(brief.history)):
        if isinstance(entry, Asked | Said):
            entry = replace(entry, text=clip(entry.text, budget // 4))
        room -= len(entry_text(entry).encode()) + len("\n\n")
        if room < 0:
            break
        kept.appendleft(entry)
    return replace(brief, history=tuple(kept), is_cut=room < 0 and bool(brief.history))


def task_text(brief: Brief) -> str:
    """The prompt, followed by what this turn has learned so far."""
    parts = [brief.prompt, *map(attachment_text, brief.attached)]
    parts += map(excerpt_text, brief.evidence)
    if check := brief.check:
        parts.append(f"This check must pass when you are done: {check.command}")
        if not check.passed:
            parts.append(f"It fails now:\n{gist(check.output, _EXCERPT_BYTES)}")
    return "\n\n".join([*parts, *map(tried_text, brief.tried)])


def attachment_text(attachment: Attachment) -> str:
    return f"# {attachment.path}\n\n{attachment.text.rstrip()}"


def excerpt_text(excerpt: Excerpt) -> str:
    fence, suffix = backticks(excerpt.text, 3), excerpt.path.rpartition(".")[2]
    return f"{excerpt.place}\n{fence}{suffix * suffix.isalnum()}\n{excerpt.text.rstrip()}\n{fence}"


def tried_text(tried: Tried) -> str:
    sections = {
        "Its steps": clip("\n".join(tried.steps), _EXCERPT_BYTES),
        "Its last reply": clip(tried.reply, _EXCERPT_BYTES),
        "Its edits, which were rolled back": clip(tried.diff, _DIFF_BYTES),
        "The check after its edits": clip(tried.check_output, _EXCERPT_BYTES),
    }
    head = f"The agent {tried.agent} tried this and declined ({tried.cause}). {tried.reason}"
    return "\n".join(
        [head.strip(), *(f"{name}:\n{text}" for name, text in sections.items() if text)]
    )


def changed_text(changed: Changed) -> str:
    head = f"The agent {changed.agent} changed {one_line(', '.join(changed.files), 500)}."
    return f"{head}\n{clip(changed.diff, _EXCERPT_BYTES)}".rstrip()


def entry_text(entry: Entry) -> str:
    match entry:
        case Asked():
            return f"User: {entry.text}"
        case Said():
            return f"Assistant: {entry.text}"
        case Used():
            return f"Tool {entry.tool} {entry.subject}:\n{clip(entry.output, _EXCERPT_BYTES)}"
        case Tried():
            return tried_text(entry)
        case Changed():
            return changed_text(entry)
        case _:
            assert_never(entry)
