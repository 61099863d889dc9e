"""What an editor shows beside its input: the commands, the mode, the model and the routing."""

from collections.abc import Sequence
from typing import Final

from ... import events as ev
from ...core.text import printable
from ...wire import acp
from ...wire.content import (
    AvailableCommand,
    CommandInput,
    CommandsUpdate,
    ConfigOption,
    OptionValue,
    Select,
)
from ...wire.framing import Code, RpcError
from ..slash import COMMANDS

_ROUTES: Final[dict[ev.Target | None, OptionValue]] = {
    None: OptionValue("Auto", "auto", "Let the router choose"),
    "primary": OptionValue("Primary", "primary", "Pin the session to the primary"),
    "escalation": OptionValue(
        "Escalation", "escalation", "Pin the session to the escalation agent"
    ),
}
_MODES: Final[dict[ev.Mode, str]] = {
    "edit": "Make edits as they come",
    "plan": "Change nothing",
    "review": "Show each diff before it is applied",
}


def commands(status: ev.Status) -> CommandsUpdate:
    built_in = (
        AvailableCommand(c.name, c.description, CommandInput(c.argument) if c.argument else None)
        for c in COMMANDS.values()
    )
    own = (
        AvailableCommand(name, printable(about), CommandInput("[TEXT]"))
        for name, about in status.commands.items()
        if name not in COMMANDS
    )
    return CommandsUpdate((*built_in, *own))


def modes(status: ev.Status) -> acp.Modes:
    known = (acp.SessionMode(mode, mode.capitalize(), about) for mode, about in _MODES.items())
    return acp.Modes(status.mode, tuple(known))


def options(status: ev.Status, models: Sequence[str]) -> tuple[ConfigOption, ...]:
    """The editor's pickers for routing, mode and model. `models` are the names to choose from."""
    is_listed = status.model in models and not (status.pinned_agent or status.off_machine)
    model = status.model if is_listed else status.agent
    names = dict.fromkeys([*status.agents, *models, model])
    known = tuple(OptionValue(mode.capitalize(), mode, about) for mode, about in _MODES.items())
    return (
        Select("routing", "Routing", status.pin or "auto", tuple(_ROUTES.values())),
        Select("mode", "Mode", status.mode, known, "mode"),
        Select(
            "model", "Model", model, tuple(OptionValue(printable(n), n) for n in names), "model"
        ),
    )


def order_for(option: str, value: str | bool) -> ev.Command:
    """The command that carries out a choice in one of the editor's pickers."""
    orders: dict[tuple[str, object], ev.Command] = {
        **{
            ("routing", choice.value): ev.Pin(pin, by_editor=True)
            for pin, choice in _ROUTES.items()
        },
        **{("mode", mode): ev.SetMode(mode) for mode in _MODES},
    }
    if option == "model" and isinstance(value, str):
        return ev.ChooseModel(value, by_editor=True)
    if order := orders.get((option, value)):
        return order
    message = (
        "The options are routing (auto, primary or escalation), mode (edit, plan or review) "
        "and model."
    )
    raise RpcError(Code.INVALID_PARAMS, message)
