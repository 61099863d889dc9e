"""What an engine is given: the conversation, the task, and what earlier attempts tried."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Final, assert_never

from msgspec.structs import replace

from ...events import Asked, Changed, CheckFinished, Entry, Image, Said, Tried, Used, Value
from ..check.output import gist
from ..check.suspects import Suspects
from ..text import backticks, clip, one_line, start_of

LARGE_WINDOW: Final = 16_000
"""The tokens from which a window has room for more than a task strictly needs."""
INSTRUCTIONS_FROM: Final = "[Instructions from "
"""Starts the heading of a folder's instructions, where they follow a tool's result."""
_EXCERPT_BYTES: Final = 4_000
_ADVICE_BYTES: Final = 8_000
_DIFF_BYTES: Final = 20_000
_GOES_ON: Final = "[The file goes on.]"
_EARLIER: Final = "# The conversation before this task"
_MISSED: Final = "# Since you last worked, before this task"
_PLAN: Final = "[Change nothing. Look at what you need, and reply with a plan.]"
_ON_COPY: Final = (
    "[You work in a copy of the project, with no private or ignored files and no git history. "
    "Your edits are merged back when you are done, but not commits or "
    "changes to dependency folders.]"
)
_PARTIAL: Final = (
    "[Of the project, the user lets you see only: {}. Other files exist. Do not guess what one "
    "holds, or write it afresh. If you need one, {}, and the user is asked.{}]"
)
_BY_TOOL: Final = "open it by its path", " To run the check on the whole project, call run_check."
_BY_COMMAND: Final = (
    "open it by its path, or run `$SAYSO_ASK read PATH`",
    " To run the check on the whole project, run `$SAYSO_ASK check`.",
)


class Attachment(Value, frozen=True):
    path: str
    text: str
    is_personal: bool = False
    """It is one of the person's instructions for every project, which stay on the machine."""


class Excerpt(Value, frozen=True):
    """Code that the prompt or the failing check points to."""

    path: str
    text: str
    first: int
    last: int
    """The excerpt's last line. Lines are counted from 1."""
    is_whole: bool = False
    note: str = ""
    """A sentence on the code, such as the values that a failing test saw there."""

    @property
    def place(self) -> str:
        return self.path if self.is_whole else f"{self.path}:{self.first}-{self.last}"


class ToolSpec(Value, frozen=True):
    """A tool of an MCP server."""

    name: str
    description: str
    parameters: dict[str, Any]


class Advice(Value, frozen=True):
    adviser: str
    text: str


class Wanted(Value, frozen=True):
    """Something that an adviser asked to see, and the files in which it was found."""

    ask: str
    paths: tuple[str, ...]


class Brief(Value, frozen=True):
    """All that a turn has to tell its next engine, before it is put in that engine's form."""

    prompt: str
    history: tuple[Entry, ...] = ()
    typed: str = ""
    """What the person typed, if a skill, a command or a hook has changed it. It is not sent."""
    tried: tuple[Tried, ...] = ()
    check: CheckFinished | None = None
    """The check as it ran before any engine."""
    instructions: tuple[Attachment, ...] = ()
    """The project's standing instructions, such as AGENTS.md."""
    attached: tuple[Attachment, ...] = ()
    """The files that the prompt names with an @."""
    evidence: tuple[Excerpt, ...] = ()
    suspects: Suspects = Suspects()
    """What the evidence was chosen by, for a local agent that has room for more."""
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
    advice: Advice | None = None
    """What an adviser has said of the task."""
    is_consult: bool = False
    """The prompt is a question for an adviser, who gets no tools."""
    quoted: tuple[Attachment, ...] = ()
    """The files whose text the prompt holds, if it was put together from files."""
    images: tuple[Image, ...] = ()
    is_plan: bool = False
    notices: tuple[str, ...] = ()
    """Notes for the person, not the engine, on what the prompt names and could not be given."""
    briefing: str = ""
    """The platform, branch and layout at the session's start. It stays on the machine."""
    may_fetch: bool = True

    only: tuple[str, ...] = ()
    """The files and folders that the engine's view is narrowed to, if it is."""
    asks_by_command: bool = False
    """The engine is a program, whose sandbox has a command that asks for files and the check."""
    round: int = 1
    """After a consult's first, the prompt is the earlier rounds, and the evidence is new."""
    wanted: tuple[Wanted, ...] = ()

    @property
    def request(self) -> str:
        """The words to look for code by. A skill's own text names much that is beside the task."""
        return self.typed or self.prompt

    @property
    def is_failing(self) -> bool:
        return self.check is not None and not self.check.passed

    @property
    def new_files(self) -> tuple[str, ...]:
        """In a later round of advice, the files from which there is something new."""
        return tuple(sorted({each.path for each in self.evidence})) if self.round > 1 else ()

    def quotes(self, entries: Iterable[Entry]) -> Iterator[tuple[str, str]]:
        """Each file whose text is in `entries` or in the brief, with the text that holds it."""
        files = (*self.instructions, *self.attached, *self.evidence, *self.quoted)
        given = ((each.path, each.text) for each in files)
        told = (quote for entry in (*entries, *self.tried) for quote in _quotes(entry))
        seen = ((image.name, "") for image in self.images)
        return ((path, text) for path, text in (*given, *told, *seen) if path not in self.withheld)


class Handoff(Value, frozen=True):
    """A brief in one engine's form. A person who is asked sees exactly this."""

    brief: Brief
    text: str
    size: int
    """The bytes of the first message to the engine."""
    files: tuple[str, ...] = ()
    """The files whose text is in the handoff."""
    history: tuple[Entry, ...] = ()
    """As much of the brief's history as is in the handoff."""

    def reworded(self, text: str) -> "Handoff":
        return replace(self, text=text, size=_size(text, self.brief.images))


def _size(text: str, images: Iterable[Image]) -> int:
    """The bytes of a message, with its images in Base64."""
    return len(text.encode()) + sum(-(-len(image.data) // 3) * 4 for image in images)


def as_text(brief: Brief) -> Handoff:
    """The handoff for an engine that takes a single prompt. The task and its failure come first."""
    parts = [task_text(brief)]
    if brief.history or brief.is_cut:
        parts.append(_MISSED if brief.thread else _EARLIER)
        if brief.is_cut:
            parts.append("[Its start is left out.]")
        parts += map(entry_text, brief.history)
    parts += map(attachment_text, brief.instructions)
    if brief.listing:
        parts.append(f"# The project's files\n\n{brief.listing}")
    text = "\n\n".join([*parts, _ON_COPY] if brief.on_copy else parts)
    files = {path for path, _ in brief.quotes(brief.history)}
    return Handoff(brief, text, _size(text, brief.images), tuple(sorted(files)), brief.history)


def within_budget(
    brief: Brief, budget: int, clean: Callable[[Entry], Entry] = lambda entry: entry
) -> Brief:
    """Leave out the oldest history until `as_text` gives at most `budget` bytes.

    The task itself is never cut: half a prompt asks for something else. An entry passes `clean`
    before it is shortened, which could cut a secret past recognition.
    """
    room = budget - as_text(replace(brief, history=(), images=(), is_cut=True)).size
    kept: deque[Entry] = deque()
    for entry in map(clean, reversed(brief.history)):
        if isinstance(entry, Asked | Said):
            entry = replace(entry, text=clip(entry.text, budget // 4))
        room -= len(entry_text(entry).encode()) + len("\n\n")
        if room < 0:
            break
        kept.appendleft(entry)
    return replace(brief, history=tuple(kept), is_cut=room < 0 and bool(brief.history))


def instructions_within(
    instructions: Sequence[Attachment], window: int
) -> tuple[tuple[Attachment, ...], list[str]]:
    """Instructions cut to a quarter of a window of tokens, and a notice for each file that was.

    The project's go first, and short files stay whole. In a small window the person's own get at
    most a quarter of that room. A cut is at a line's end, so that no secret is cut in two.
    """
    kept, room = list(instructions), window
    for is_personal in (False, True):
        room = min(room, window // 4) if is_personal and window < LARGE_WINDOW else room
        group = [at for at, each in enumerate(kept) if each.is_personal == is_personal]
        for done, at in enumerate(sorted(group, key=lambda at: len(kept[at].text.encode()))):
            data, share = kept[at].text.encode(), max(room, 0) // (len(group) - done)
            if len(data) > max(share, len(_GOES_ON)):
                start = data[: max(share - len(_GOES_ON), 0)]
                end = start.rfind(b"\n") + 1 or start.rfind(b" ") + 1
                kept[at] = replace(kept[at], text=start[:end].decode() + _GOES_ON)
            room -= len(kept[at].text.encode())
    cut = (new for old, new in zip(instructions, kept, strict=True) if new != old)
    return tuple(kept), [*map(_cut_notice, cut)]


def _cut_notice(cut: Attachment) -> str:
    line = max(cut.text.count("\n"), 1)
    where = "left out" if cut.text == _GOES_ON else f"cut at line {line}"
    return (
        f"{cut.path} is {where}, as the agent has no room for more. "
        "Shorten the instructions, or use an agent with a larger window."
    )


def task_text(brief: Brief) -> str:
    """The prompt, followed by what this turn has learned so far."""
    parts = [brief.prompt, *map(attachment_text, brief.attached)]
    parts += map(excerpt_text, brief.evidence)
    if check := brief.check:
        parts.append(f"This check must pass when you are done: {check.command}")
        if not check.passed:
            parts.append(f"It fails now:\n{gist(check.output, _EXCERPT_BYTES)}")
    parts += map(_tried_text, brief.tried)
    parts += [_PLAN] if brief.is_plan else []
    parts += [partial_view_text(brief)] if brief.only else []
    return "\n\n".join([*parts, advice_text(brief.advice)] if brief.advice else parts)


def partial_view_text(brief: Brief) -> str:
    """Tells an engine that its view is narrowed, and how to ask for more."""
    to_open, to_check = _BY_COMMAND if brief.asks_by_command else _BY_TOOL
    return _PARTIAL.format(", ".join(brief.only), to_open, to_check if brief.check else "")


def check_report(check: CheckFinished | None, limit: int = _EXCERPT_BYTES) -> str:
    """What an engine that has asked for a run of the check is told."""
    if check is None:
        return "There is no check that you may run."
    return f"The check {'passes' if check.passed else 'fails'}.\n{gist(check.output, limit)}"


def advice_text(advice: Advice, limit: int = _ADVICE_BYTES) -> str:
    return f"Advice from {advice.adviser}, which had no tools:\n{clip(advice.text, limit)}"


def left_out(agent: str, images: Iterable[Image]) -> str:
    """The notice that an agent takes no images."""
    return f"{agent} takes no images, so it does not get {', '.join(i.name for i in images)}."


def attachment_text(attachment: Attachment) -> str:
    return f"# {attachment.path}\n\n{attachment.text.rstrip()}"


def excerpt_text(excerpt: Excerpt) -> str:
    fence, suffix = backticks(excerpt.text, 3), excerpt.path.rpartition(".")[2]
    code = f"{fence}{suffix if suffix.isalnum() else ''}\n{excerpt.text.rstrip()}\n{fence}"
    return "\n".join(filter(None, [excerpt.place, code, excerpt.note]))


def _tried_text(tried: Tried) -> str:
    sections = {
        "Its steps": clip("\n".join(tried.steps), _EXCERPT_BYTES),
        "Its last reply": clip(tried.reply, _EXCERPT_BYTES),
        f"Its edits, which {'stay' if tried.stays else 'were rolled back'}": _files_part(tried),
        "The command that failed": gist(tried.failure, _EXCERPT_BYTES),
        "The check after its edits": clip(tried.check_output, _EXCERPT_BYTES),
    }
    head = f"The agent {tried.agent} tried this and declined ({tried.cause}). {tried.reason}"
    return "\n".join(
        [head.strip(), *(f"{name}:\n{text}" for name, text in sections.items() if text)]
    )


def _changed_text(changed: Changed) -> str:
    head = f"The agent {changed.agent} changed {one_line(', '.join(changed.files), 500)}."
    return f"{head}\n{_files_part(changed)}".rstrip()


def entry_text(entry: Entry) -> str:
    match entry:
        case Asked():
            return f"User: {entry.text}"
        case Said():
            return f"Assistant: {entry.text}"
        case Used():
            result = "Done." if entry.saved else _files_part(entry)
            return f"Tool {entry.tool} {entry.subject}:\n{result}"
        case Tried():
            return _tried_text(entry)
        case Changed():
            return _changed_text(entry)
        case _:
            assert_never(entry)


def _files_part(entry: Used | Tried | Changed) -> str:
    """As much of an entry's output or diff as is told."""
    if isinstance(entry, Used) and entry.saved:
        return ""
    whole = entry.output if isinstance(entry, Used) else entry.diff
    limit = _DIFF_BYTES if isinstance(entry, Tried) else _EXCERPT_BYTES
    # A name comes before its file's text, so only from the start can one tell whose text is there.
    return (start_of if len(entry.files) > 1 else clip)(whole, limit)


def _quotes(entry: Entry) -> Iterator[tuple[str, str]]:
    if not isinstance(entry, Asked | Said) and (part := _files_part(entry)):
        whole = entry.output if isinstance(entry, Used) else entry.diff
        yield from ((path, part) for path in files_quoted(part, whole, entry.files))


def files_quoted(part: str, whole: str, files: Sequence[str]) -> Iterator[str]:
    """The files that `part`, the start of `whole`, may quote. One never named could be anywhere."""
    return (path for path in files if len(files) == 1 or path in part or path not in whole)
