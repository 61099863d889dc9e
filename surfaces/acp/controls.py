"""What an editor offers besides its prompt box: the slash commands, and a choice of routing."""

from typing import Final

from ...events import Target
from ...wire.content import Choice, Command, CommandInput, CommandsUpdate, ConfigOption, Select
from ...wire.errors import Code, RpcError
from ..slash import COMMANDS

_ROUTING: Final = "routing"
_CHOICES: Final[dict[Target | None, Choice]] = {
    None: Choice("Auto", "auto", "Let the router choose"),
    "primary": Choice("Primary", "primary", "Pin the session to the primary"),
    "escalation": Choice("Escalation", "escalation", "Pin the session to the escalation agent"),
}


def commands() -> CommandsUpdate:
    return CommandsUpdate(
        tuple(
            Command(c.name, c.description, CommandInput(c.argument) if c.argument else None)
            for c in COMMANDS.values()
        )
    )


def options(pin: Target | None) -> tuple[ConfigOption, ...]:
    return (Select(_ROUTING, "Routing", pin or "auto", tuple(_CHOICES.values()), "mode"),)


def pin_for(option: str, value: str | bool) -> Target | None:
    for pin, choice in _CHOICES.items():
        if (option, value) == (_ROUTING, choice.value):
            return pin
    message = f"The only option is {_ROUTING}, which takes auto, primary or escalation."
    raise RpcError(Code.INVALID_PARAMS, message)
