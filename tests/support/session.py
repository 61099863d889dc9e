"""Driving a real session in this process."""

from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field

from sayso import events as ev
from sayso.config import find_home
from sayso.events.codec import tag_of
from sayso.session.runtime import open_session
from sayso.store.reader import find_log, read_rows, record_of, verified


def live(user, **options):
    return open_session(find_home(), user.project, **options)


def stored(session="last"):
    """The events of a log, read back from disk."""
    path = find_log(find_home().sessions, session)
    return [record_of(row).event for row in verified(read_rows(path))]


def of(events, kind):
    return [event for event in events if isinstance(event, kind)]


def on_disk(user):
    return b"".join(path.read_bytes() for path in user.data.rglob("*") if path.is_file())


@dataclass
class Seen:
    events: list = field(default_factory=list)
    questions: list = field(default_factory=list)

    @property
    def end(self):
        return self.events[-1]

    @property
    def types(self):
        return [tag_of(event) for event in self.events]


async def turn(session, text="help", *, answer=None, choice=None, said=False, **options):
    """Run a turn as a person who gives every question the same answer, or each in a list its own.

    `choice` is for the first question. It may be a function of that question, as it is edited.
    """
    seen, prompt = Seen(), ev.Prompt(text, **options)
    with session.attach(ev.SurfaceInfo("tui")) as link:
        receipt = await link.send(ev.Say(prompt) if said else prompt)
        assert receipt.ok, receipt.message
        async with aclosing(link.updates()) as updates:
            async for update in updates:
                match update:
                    case ev.Question(request):
                        if choice and not seen.questions:
                            update = await _trimmed(link, request.request, choice)
                        seen.questions.append(update)
                        approve = answer.pop(0) if isinstance(answer, list) else answer
                        await link.send(_answer(update, approve))
                    case ev.Record(turn=receipt.turn, event=event):
                        seen.events.append(event)
                        if isinstance(event, ev.TurnFinished):
                            break
                    case ev.Halted():
                        break
    await session.finished()
    return seen


def _answer(question, given):
    """A bool or None, "always", "project", or a note to go with a No."""
    request = question.request.request
    if given == "always":
        return ev.Answer(request, True, always=True)
    if given == "project":
        return ev.Answer(request, True, in_project=True)
    if isinstance(given, str):
        return ev.Answer(request, False, note=given)
    return ev.Answer(request, given, question.choice)


async def _trimmed(link, request, choice):
    if callable(choice):
        choice = choice((await link.send(ev.Trim(request, ev.Choice()))).question)
    receipt = await link.send(ev.Trim(request, choice))
    assert receipt.ok, receipt.message
    return receipt.question


async def send(session, command):
    with session.attach(ev.SurfaceInfo("tui")) as link:
        return await link.send(command)


async def next_update(updates, kind):
    """Read on to the next live update or event of a kind."""
    async for update in updates:
        found = update.event if isinstance(update, ev.Record) else update
        if isinstance(found, kind):
            return found
    raise AssertionError(f"the session ended with no {kind}")


@asynccontextmanager
async def seated(session, **info):
    """A link and its updates."""
    with session.attach(ev.SurfaceInfo("tui", **info)) as link:
        async with aclosing(link.updates()) as updates:
            yield link, updates


def script(source, **settings):
    """A local `command` agent that runs a line of shell."""
    return {"kind": "command", "command": ["sh", "-c", source], "egress": "local", **settings}


GIVES_UP = script("exit 2")
