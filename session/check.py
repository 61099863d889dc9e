"""The check: the command that decides whether a task is done, whatever an engine says."""

from typing import Final, Literal

from ..core import check_policy
from ..core.text import one_line
from ..core.turn import Turn
from ..events import (
    CheckFinished,
    Choice,
    PermissionRequest,
    Progress,
    Question,
    SaysoError,
    Warned,
)
from ..sandbox import symptoms
from ..sandbox.needs import View
from .permissions import new_request_id
from .private_reads import in_event
from .services import Services
from .traffic import Traffic

_CANNOT_RUN: Final = (126, 127)
"""The shell's codes for a command that is not executable, or not found."""


async def run_first_check(services: Services, turn: Turn, given: str | None) -> None:
    if command := await _choose(services, turn, given):
        check = await run_turns_check(services, turn, command, "before")
        if check.exit_code in _CANNOT_RUN:
            raise SaysoError(f"The check cannot be run: {one_line(check.output, 300)}")
        if causes := [line for line in check.output.splitlines() if line.startswith(symptoms.MARK)]:
            why = " ".join(line.strip("[]") for line in causes)
            await services.journal.commit(Warned(f"The check may be failing because {why}"))


async def run_turns_check(
    services: Services,
    turn: Turn,
    command: str,
    phase: Literal["before", "after"],
    view: View | None = None,
) -> CheckFinished:
    services.journal.bus.publish(Progress("Running the check"))
    permit = await services.gate.clear_check(turn, is_measured=await services.relays_commands())
    network = permit is not None and (not permit.hosts or Traffic(services, turn, [permit]).serve)
    timeout_s = services.config.settings.check_timeout_s
    with services.workspace.privacy.keeping_back(()):  # What was unticked is still the project's.
        check = await services.workspace.shell.check(
            command, phase, timeout_s, network=network, view=view
        )
    await services.heed_limits()
    seen = [] if turn.leaves_machine else await in_event(services, check)
    await services.journal.commit(check, *seen)
    return check


async def _choose(services: Services, turn: Turn, given: str | None) -> str | None:
    config, task, commit = services.config, turn.route.signals.task, services.journal.commit
    if not task or turn.mode == "plan":
        return None
    own = given or config.check_for(task)
    if not (command := own or config.suggested_check):
        return None
    is_sandboxed = await services.workspace.shell.is_sandboxed()
    trust = check_policy.trust(config.policy, is_own=bool(own), is_sandboxed=is_sandboxed)
    if trust == "warn":
        await commit(Warned("The check runs with no sandbox. `sayso doctor` says how to get one."))
    if trust != "ask":
        return command
    request = PermissionRequest(
        request=new_request_id(),
        kind="check",
        agent=turn.leg.agent,
        subject=command,
        private_read=tuple(sorted(services.journal.state.private_read)),
    )
    if isinstance(await services.coordinator.ask_permission(Question(request)), Choice):
        return command
    await commit(Warned("The repository's check was not run, so nothing is verified."))
    return None
