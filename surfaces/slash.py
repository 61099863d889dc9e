"""Slash commands, written once for every surface that takes typed input."""

import re
from collections.abc import Callable, Collection
from difflib import get_close_matches
from typing import Final

from msgspec import Struct

from .. import events as ev

# "/usr/bin/env fails" is a prompt, and so is anything that starts with a space.
_COMMAND: Final = re.compile(r"/([a-z0-9][a-z0-9_:-]*)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)


class Slash(Struct, frozen=True):
    name: str
    argument: str
    """The argument as help writes it: in brackets if optional, and empty if there is none."""
    description: str
    build: Callable[[str], ev.Command | ev.Receipt]


def _target(target: ev.Target) -> Callable[[str], ev.Command]:
    return lambda prompt: ev.Prompt(prompt, order=target) if prompt else ev.Pin(target)


def _ask(question: str) -> ev.Command:
    return ev.Prompt(question, ask=True)


def _task(argument: str) -> ev.Command:
    task, *prompt = argument.split(maxsplit=1)
    return ev.Prompt(prompt[0], task=task) if prompt else ev.SetTask(_unless_off(task))


def _mode(mode: ev.Mode) -> Callable[[str], ev.Command]:
    def build(argument: str) -> ev.Command:
        if argument.lower() in ("", "on", "off"):
            return ev.SetMode(mode if _unless_off(argument) is not None else "edit")
        return ev.Prompt(argument, mode=mode)

    return build


def _jobs(argument: str) -> ev.Command | ev.Receipt:
    if not argument:
        return ev.Query("jobs")
    if stop := re.fullmatch(r"stop(?: +([0-9]{1,9}))?", argument, re.IGNORECASE):
        return ev.StopJob(int(stop[1]) if stop[1] else None)
    return ev.Receipt(False, "Usage: /jobs, /jobs stop NUMBER, or /jobs stop for all")


def _grants(argument: str) -> ev.Command | ev.Receipt:
    if not argument:
        return ev.Query("grants")
    if remove := re.fullmatch(r"remove +([0-9]{1,9})", argument, re.IGNORECASE):
        return ev.RemoveRule(int(remove[1]))
    return ev.Receipt(False, "Usage: /grants, or /grants remove NUMBER for one of its rules")


def _open(port: str) -> ev.Command | ev.Receipt:
    if port and not re.fullmatch(r"[0-9]{1,5}", port):
        return ev.Receipt(False, "Usage: /open [PORT], where PORT is a number")
    return ev.OpenPort(int(port) if port else None)


def _why(turn: str) -> ev.Command | ev.Receipt:
    if turn and not re.fullmatch(r"[0-9]{1,9}", turn):
        return ev.Receipt(False, "Usage: /why [TURN], where TURN is a number")
    return ev.Query("why", int(turn) if turn else None)


def _rewind(turns: str) -> ev.Command | ev.Receipt:
    if turns and not re.fullmatch(r"[1-9][0-9]{0,8}", turns):
        return ev.Receipt(False, "Usage: /rewind [N], where N is a number of turns, from 1")
    return ev.Rewind(int(turns or 1))


def _unless_off(argument: str) -> str | None:
    return None if argument.lower() == "off" else argument


def _help(_: str) -> ev.Receipt:
    usages = {f"/{c.name} {c.argument}".strip(): c.description for c in COMMANDS.values()}
    usages["!COMMAND"] = "Run a command yourself, with no sandbox"
    width = max(map(len, usages))
    return ev.Receipt(
        message="\n".join(f"{usage:<{width}}  {text}" for usage, text in usages.items())
    )


COMMANDS: Final = {
    command.name: command
    for command in (
        Slash(
            "escalate", "[PROMPT]", "Escalate one prompt, or pin the session", _target("escalation")
        ),
        Slash(
            "primary", "[PROMPT]", "Use the primary once, or pin the session", _target("primary")
        ),
        Slash("ask", "QUESTION", "Get advice, and hand nothing over", _ask),
        Slash("auto", "", "Unpin, and let the router choose", lambda _: ev.Pin(None)),
        Slash(
            "model",
            "[AGENT|MODEL]",
            "List the agents and local models, or choose one",
            lambda name: ev.ChooseModel(name) if name else ev.Query("models"),
        ),
        Slash("plan", "[off|PROMPT]", "Change nothing, once or from now on", _mode("plan")),
        Slash("review", "[off|PROMPT]", "See each diff before it is applied", _mode("review")),
        Slash("task", "NAME|off [PROMPT]", "Follow a task's rule, once or from now on", _task),
        Slash(
            "check",
            "COMMAND|off",
            "Set the check for later prompts",
            lambda c: ev.SetCheck(_unless_off(c)),
        ),
        Slash("grants", "[remove N]", "Show what needs no question, or remove a rule", _grants),
        Slash(
            "revoke",
            "[AGENT]",
            "End one agent's grants, or all",
            lambda agent: ev.Revoke(agent or None),
        ),
        Slash("why", "[TURN]", "Tell why a turn went where it went", _why),
        Slash("diff", "", "Show this session's edits", lambda _: ev.Query("diff")),
        Slash("undo", "", "Take back the latest turn's edits", lambda _: ev.Undo()),
        Slash(
            "restore",
            "[AGENT]",
            "Bring back edits that were taken back",
            lambda agent: ev.Restore(agent or None),
        ),
        Slash("rewind", "[N]", "Take back the last turns, files and words", _rewind),
        Slash("unqueue", "", "Take back the latest queued message", lambda _: ev.TakeBack()),
        Slash("jobs", "[stop]", "Show the background commands, or stop them", _jobs),
        Slash("open", "[PORT]", "Let your browser reach a background server", _open),
        Slash("context", "", "Show what fills the window", lambda _: ev.Query("context")),
        Slash("cost", "", "Show the tokens and money used", lambda _: ev.Query("cost")),
        Slash("compact", "", "Drop tool results from the conversation", lambda _: ev.Compact()),
        Slash("reload", "", "Read the config again", lambda _: ev.Reload()),
        Slash("new", "", "Start afresh, with no approvals", lambda _: ev.StartOver()),
        Slash("clear", "", "The same as /new", lambda _: ev.StartOver()),
        Slash("help", "", "List the commands", _help),
    )
}


def interpret(text: str, own: Collection[str] = ()) -> ev.Command | ev.Receipt:
    """What typed text means: a command to send, or a receipt to show at once.

    `own` are the names of the user's own commands, which the session expands.
    """
    if re.match(r"!(?![\[!]|\s*$)", text):
        return ev.RunCommand(text[1:].strip())
    if not (match := _COMMAND.fullmatch(text.rstrip())):
        return ev.Prompt(text)
    name, argument = match[1].lower(), match[2] or ""
    if (command := COMMANDS.get(name)) is None:
        if name in own or not (name.isalpha() or _is_like_one_of(name, own)):
            return ev.Prompt(text)
        guesses = _in_subfolders(name, own) or get_close_matches(name, [*COMMANDS, *own])
        guess = f" Did you mean /{guesses[0]}?" if guesses else ""
        advice = "/help lists them. To send it as a prompt, start with a space."
        return ev.Receipt(False, f"/{name} is not a command.{guess} {advice}")
    is_required = command.argument[:1] not in ("", "[")
    if (is_required and not argument) or (argument and not command.argument):
        return ev.Receipt(False, f"Usage: /{name} {command.argument}".strip())
    return command.build(argument)


def _is_like_one_of(name: str, own: Collection[str]) -> bool:
    """Whether a name is more likely a slip for one of the user's commands than a prompt's word."""
    folders = tuple(f"{each.partition(':')[0]}:" for each in own if ":" in each)
    return name.startswith(folders) or bool(
        _in_subfolders(name, own) or get_close_matches(name, own, cutoff=0.8)
    )


def _in_subfolders(name: str, own: Collection[str]) -> list[str]:
    return [each for each in own if each.endswith(f":{name}")]
