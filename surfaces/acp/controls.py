"""What an editor can ask of a session: a prompt's blocks, slash commands, and a routing choice."""

from collections.abc import Sequence
from typing import Final, assert_never
from urllib.parse import unquote

from msgspec.structs import replace

from ... import events as ev
from ...core.text import fenced
from ...wire import content
from ...wire.content import Choice, Command, CommandInput, CommandsUpdate, ConfigOption, Select
from ...wire.errors import Code, RpcError
from ..slash import COMMANDS, interpret
from .markdown import span

_ROUTING: Final = "routing"
_CHOICES: Final[dict[ev.Target | None, Choice]] = {
    None: Choice("Auto", "auto", "Let the router choose"),
    "primary": Choice("Primary", "primary", "Pin the session to the primary"),
    "escalation": Choice("Escalation", "escalation", "Pin the session to the escalation agent"),
}


def interpret_blocks(blocks: Sequence[content.Block]) -> ev.Command | ev.Receipt:
    """Only typed text can be a command. An editor's attachments join a prompt, and nothing else."""
    typed = interpret(_joined([block.text for block in blocks if isinstance(block, content.Text)]))
    if not isinstance(typed, ev.Prompt):
        return typed
    # Clients put attachments first too, which must not push a command off the start of the text.
    if typed.order or typed.task:
        first = next(block for block in blocks if isinstance(block, content.Text))
        blocks = [first, *(block for block in blocks if block is not first)]
    inline: list[str] = []
    attached: list[str] = []
    for block in blocks:
        match block:
            case content.Text(text):
                inline.append(text)
            case content.ResourceLink(uri):
                inline.append(_mention(uri))
            case content.Resource(content.ResourceContents(uri, str(text))):
                inline.append(_mention(uri))
                attached.append(f"{_mention(uri)}:\n{fenced(text, '')}")
            case content.Resource(resource):
                raise _not_text(resource.uri)
            case content.UnknownContent(name):
                raise _not_text(f"the {name}")
            case _:
                assert_never(block)
    whole = interpret(_joined(inline))
    prompt = whole if isinstance(whole, ev.Prompt) else typed
    return replace(prompt, text="\n\n".join([prompt.text, *attached]))


def _joined(pieces: Sequence[str]) -> str:
    text = ""
    for piece in pieces:
        text += f" {piece}" if text[-1:].strip() and piece[:1].strip() else piece
    try:
        text.encode()
    except UnicodeEncodeError as error:
        message = "The text holds half of a Unicode character. Remove it, and send again."
        raise RpcError(Code.INVALID_PARAMS, message) from error
    return text


def _mention(uri: str) -> str:
    return span(unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri)


def _not_text(what: str) -> RpcError:
    return RpcError(Code.INVALID_PARAMS, f"sayso reads only text. Remove {what}, and send again.")


def commands() -> CommandsUpdate:
    return CommandsUpdate(
        tuple(
            Command(c.name, c.description, CommandInput(c.argument) if c.argument else None)
            for c in COMMANDS.values()
        )
    )


def options(pin: ev.Target | None) -> tuple[ConfigOption, ...]:
    return (Select(_ROUTING, "Routing", pin or "auto", tuple(_CHOICES.values()), "mode"),)


def pin_for(option: str, value: str | bool) -> ev.Target | None:
    for pin, choice in _CHOICES.items():
        if (option, value) == (_ROUTING, choice.value):
            return pin
    message = f"The only option is {_ROUTING}, which takes auto, primary or escalation."
    raise RpcError(Code.INVALID_PARAMS, message)
