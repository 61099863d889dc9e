"""The one thing that a session does at a time: a turn, or the person's own command."""

import os
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ... import events as ev
from ...core.consent import grants
from ...core.consent.tool_policy import ToolCall
from ...core.own_interface import OwnInterface
from ...core.routing.route import decide_route, route_warnings, validate_prompt
from ...core.state.turn import Turn
from ...core.text import describe
from ...events import CommandFinished, CommandStarted, ToolOutput
from ...privacy import MARK
from ...privacy.credentials import keys_in, without_secrets
from ...store.schema import LogError
from ...workspace.files.recipes import FilledRecipe
from ...workspace.process import Output, communicate, showing, spawn
from ..config import LiveConfig
from ..context import TurnContext
from ..egress.gate import Gate
from ..egress.mentions import dropped_images
from ..egress.narrowing import paths_in_view
from ..journal import Journal
from ..permissions import Seat
from ..private_reads import in_event
from ..turn.footprint import Footprint
from ..turn.host import AttemptInputs
from ..turn.runner import TurnRunner, close_interrupted
from ..workspace import Workspace
from .queries import agent_for


class Activity:
    def __init__(
        self,
        journal: Journal,
        workspace: Workspace,
        config: LiveConfig,
        gate: Gate,
        inputs: AttemptInputs,
        tasks: TaskGroup,
        interface: OwnInterface | None = None,
    ) -> None:
        self._interface = interface
        self.when_over: Callable[[], None] = lambda: None
        self._journal, self._state, self._workspace = journal, journal.state, workspace
        self._config, self._gate, self._inputs, self._tasks = config, gate, inputs, tasks
        self._scope = anyio.CancelScope()
        self._over = anyio.Event()
        self._over.set()

    @property
    def is_busy(self) -> bool:
        return bool(self._state.turn or self._state.command)

    def cancel(self) -> None:
        self._scope.cancel()

    def cancel_if_sending(self, ended: ev.GrantsEnded) -> None:
        if grants.stops_turn(ended, self._state, self._gate.relayed):
            self.cancel()

    async def idle(self) -> None:
        await self._over.wait()

    async def require_idle(self) -> None:
        if self._journal.halted:
            raise LogError(self._journal.halted.message)
        if self.is_busy:
            what = "A turn" if self._state.turn else "Your command"
            raise ev.SaysoError(f"{what} is running. Wait for it, or cancel it.")
        await self.idle()

    def require_open_to_prompts(self) -> None:
        """Raises in a session for the person's own program, whose yes is for one run of it."""
        if self._interface:
            kind = self._interface.kind
            raise ev.SaysoError(f"This session runs {kind} once. Write to it in its own terminal.")

    async def start_turn(
        self, prompt: ev.Prompt, seat: Seat, *, is_said: bool = False, queued: str | None = None
    ) -> int:
        if self._state.latest:
            self.require_open_to_prompts()
        await self.require_idle()
        await self._config.heed_limits()
        state = self._state
        recipe = self._inputs.recipes.expand(prompt.text)
        prompt = await self._completed(replace(prompt, text=recipe.text))
        if prompt.only:
            await run_sync(self._workspace.view.refresh)
            only = await run_sync(paths_in_view, self._workspace, prompt.only)
            prompt = replace(prompt, only=only)
        if prompt.dropped:
            prompt = await self._with_dropped(prompt, seat)
        route = decide_route(
            self._config.current.policy,
            prompt,
            pin=state.pin,
            sticky=state.sticky,
            surface=seat.info.name,
            follows_up=prompt.ask and state.unfinished is not None,
            pinned_agent=state.pinned_agent,
            pinned_by_editor=state.pinned_by_editor,
            keeps_edits=is_said,
        )
        self._scope = anyio.CancelScope()
        await self._journal.commit(replace(route, queued=queued), *route_warnings(route))
        assert state.turn
        await self._inputs.recipes.name_unsupported(recipe)
        shares_buffers = seat.info.reads_files or seat.info.writes_files
        self._inputs.buffers.seat = seat if shares_buffers else None
        self._begin(partial(self._run_turn, state.turn, prompt, recipe))
        return state.turn.number

    async def start_command(self, command: str, seat: Seat) -> None:
        if not seat.info.local:
            raise ev.SaysoError("A command of your own can be run only from this machine.")
        await self.require_idle()
        self._scope = anyio.CancelScope()
        started = ev.CommandStarted(secrets.token_hex(6), seat.info.name, command)
        await self._journal.commit(started)

        async def run() -> None:
            with self._scope:
                await run_own_command(self._journal, self._workspace, started)

        self._begin(run)

    async def agent_for(self, name: str) -> str:
        return await agent_for(name, self._config, self._journal, self._inputs.gauges)

    async def _completed(self, prompt: ev.Prompt) -> ev.Prompt:
        """The prompt, with the task, check and mode that the session has set."""
        state = self._state
        validate_prompt(prompt)
        earlier = state.unfinished if prompt.ask else None
        return replace(
            prompt,
            task=prompt.task or state.task or (earlier and earlier.task),
            check=prompt.check or state.check or (earlier and earlier.check),
            mode=prompt.mode or state.mode,
            agent=None if prompt.agent is None else await self.agent_for(prompt.agent),
        )

    async def _with_dropped(self, prompt: ev.Prompt, seat: Seat) -> ev.Prompt:
        if not seat.info.local:
            raise ev.SaysoError("An image can be named by its path only from this machine.")
        images = await run_sync(dropped_images, self._workspace, prompt.dropped)
        return replace(prompt, images=(*prompt.images, *images), dropped=())

    def _begin(self, work: Callable[[], Awaitable[None]]) -> None:
        async def run(over: anyio.Event) -> None:
            try:
                with suppress(LogError):  # The journal has told every surface.
                    await work()
                    await self._workspace.shell.stop_outdated_jobs()
            finally:
                over.set()
                self.when_over()

        self._over = anyio.Event()
        self._tasks.start_soon(run, self._over)

    async def _run_turn(self, turn: Turn, prompt: ev.Prompt, recipe: FilledRecipe) -> None:
        parts = self._journal, self._workspace, self._config
        context = TurnContext(turn, *parts, recipe.typed, self._interface)
        outcome, message = "cancelled", "Cancelled."
        try:
            with self._scope:
                await TurnRunner(context, self._gate, self._inputs, prompt).run(recipe)
        except Exception as error:
            outcome, message = "error", describe(error)
        finally:
            await close_interrupted(context, "cancelled", outcome, message)


async def run_own_command(journal: Journal, workspace: Workspace, started: CommandStarted) -> None:
    """Run a command of the person's own. It has all their rights, and no model chose it."""
    output, exit_code = Output(), None
    environ = workspace.shell.environ
    argv = ["/bin/sh", "-c", 'exec "$0" -c "$1" 2>&1', environ.get("SHELL") or "/bin/sh"]

    def show(text: str) -> None:
        journal.bus.publish(ToolOutput(started.call, text))

    try:
        async with (
            spawn([*argv, started.command], cwd=workspace.root, env=environ) as process,
            showing(output, show),
        ):
            exit_code = await communicate(process, b"", output.add, output.add)
    except (OSError, ValueError) as error:
        output.add(f"The command could not be started: {error}".encode())
        exit_code = 126
    finally:
        with anyio.CancelScope(shield=True):
            await _finish(journal, workspace, started, exit_code, output)


async def _finish(
    journal: Journal,
    workspace: Workspace,
    started: CommandStarted,
    exit_code: int | None,
    output: Output,
) -> None:
    footprint = Footprint(workspace.root, workspace.privacy, ToolCall("execute", "", ""))
    named = await run_sync(footprint.targets, started.command, ())
    is_private = any(target.is_private or target.is_hidden for target in named)
    text = _without_keys(output.on_screen, workspace.shell.sandbox_rules.secret_names)
    finished = CommandFinished(started.call, exit_code, text, is_private)
    seen = [] if is_private else await in_event(workspace, journal.state, finished)
    await journal.commit(finished, *seen)


def _without_keys(text: str, names: frozenset[str]) -> str:
    """The output less the environment's keys, which the person's own command can print."""
    for key in keys_in(os.environ, os.environ.keys() - without_secrets(os.environ, names).keys()):
        text = text.replace(key, f"{MARK}]")
    return text
