"""Giving a confined program its relay, and the command by which it asks sayso for things."""

from contextlib import AsyncExitStack, aclosing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from ...sandbox.ask_command import ASK_VARIABLE, write_ask_command
from ...sandbox.confinement import Confinement
from ...sandbox.relay_port import RelayPort
from ...workspace.paths import real
from ..egress.traffic import Traffic
from .asks import ProgramAsks


async def with_relay(
    confinement: Confinement, traffic: Traffic, asks: ProgramAsks | None, stack: AsyncExitStack
) -> Confinement:
    """The confinement with a relay, which lasts as long as the `stack`."""
    requirements = confinement.requirements
    port = await stack.enter_async_context(aclosing(RelayPort()))
    serve = partial(traffic.serve, api=requirements.api, environ=requirements.environ)
    if not asks:
        return replace(confinement, relay=(port, serve))
    folder = temporary_folder(stack)
    return replace(
        confinement,
        requirements=replace(requirements, settings=(*requirements.settings, folder)),
        relay=(port, partial(serve, asks=asks.answer)),
        variables={ASK_VARIABLE: str(write_ask_command(folder, port.port))},
    )


def temporary_folder(stack: AsyncExitStack) -> Path:
    return real(Path(stack.enter_context(TemporaryDirectory(prefix="sayso-"))))
