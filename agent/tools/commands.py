"""Running a model's shell commands, and reading or stopping its jobs."""

from typing import Final

import anyio
from msgspec.structs import replace

from ...core.command_line import leaves_running
from ...events import SaysoError, ToolOutput
from ...patterns import regex
from ...sandbox.shell import Ran
from ...workspace.process import showing
from ..host import OpenCall, ToolHost
from .definitions import RunShell, UseJob
from .results import MISHAPS, CallResult, failure
from .shell_state import LastingShell, ReportedOutput, ShellState, may_change_state, not_kept

_IN_BACKGROUND: Final = '{{ ( {}\n); echo "[Exit code $?.]"; }} &'
_CANNOT_STAY: Final = "Nothing stays running after a command with network or git, or in a plan."
_GIT: Final = regex(r"\bgit +(status|diff|log|show|blame|branch)\b")
_OWN_REPOSITORY: Final = (
    "This repository is a stand-in, begun at your first command. It has none of the user's history"
    " or uncommitted changes. If you need those, ask the user to run it with a ! before it."
)
_CUT_SHORT: Final = "[Outcome unknown: this command was interrupted.]"


class ModelCommands:
    """One try's commands. A capable model's keep their folder and variables."""

    def __init__(self, host: ToolHost) -> None:
        self.host = host
        self.lasting = LastingShell(host.root, host.shell.shared.jobs)
        self._jobs = set(host.shell.shared.jobs.running)
        """The jobs that have run during this try."""

    def command_line(self, action: RunShell, *, lasts: bool) -> str:
        """The line that a question shows, and that `run` is then given."""
        state = self.lasting.current() if lasts else ShellState()
        return state.command_line(action.command, action.cwd)

    async def run(self, call: OpenCall, action: RunShell, line: str, *, lasts: bool) -> CallResult:
        output = ReportedOutput()
        reports = lasts and may_change_state(action.command)
        try:
            async with showing(output, lambda text: self.host.show(ToolOutput(call.id, text))):
                ran = await self._run(call, action, line, output, reports=reports)
        except MISHAPS as error:
            return failure(error)
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await call.finish("unknown", f"{output.on_screen.rstrip()}\n{_CUT_SHORT}".lstrip())
            raise
        text = ran.output
        if lasts:
            notes = self.lasting.after(
                call.id,
                output.report,
                moves=not action.cwd,
                opened_private=bool(ran.private_opened),
            )
        else:
            notes = not_kept(action.command) if ran.exit_code == 0 else []
        if ran.exit_code != 0 and not ran.overrun:
            end = "It ran out of time." if ran.exit_code is None else f"Exit code {ran.exit_code}."
            notes.append(f"[{end}]")
        text = "\n".join([text.rstrip(), *notes]).lstrip("\n") if notes else text
        return CallResult("ok" if ran.exit_code == 0 else "failed", text)

    async def _run(
        self, call: OpenCall, action: RunShell, line: str, output: ReportedOutput, *, reports: bool
    ) -> Ran:
        is_left = action.background or leaves_running(line)
        may_stay = call.access == "write" and not action.network
        if action.background and not may_stay:
            raise SaysoError(_CANNOT_STAY)
        notes = [_CANNOT_STAY] if is_left and not may_stay else []
        if self.host.view and call.access != "git" and _GIT.search(line):
            notes.append(_OWN_REPOSITORY)
        async with self.host.command_shell(call, notes) as (shell, writes):
            if is_left and may_stay:
                name = ShellState().command_line(action.command, action.cwd)
                line = _IN_BACKGROUND.format(line) if action.background else line
                ran = await shell.run_and_keep(name, line, action.timeout, output, writes)
                self._jobs.update(shell.shared.jobs.running)
            else:
                network = action.network and await self.host.network()
                ran = await shell.run(
                    line,
                    action.timeout,
                    network=network,
                    access=call.access,
                    output=output,
                    writes=writes,
                    prelude=output.prelude if reports else "",
                )
        return replace(ran, output="\n".join([ran.output, *(f"[{note}]" for note in notes)]))

    async def job(self, action: UseJob) -> CallResult:
        try:
            job = self.host.shell.shared.jobs[action.id]
        except SaysoError as error:
            return failure(error)
        if self.host.view and not job.is_in_view:
            return CallResult("failed", f"Job {job.number} is a local agent's. Start your own.")
        if self.host.view and self.host.view.only and job not in self._jobs:
            return CallResult("failed", f"Job {job.number} ran in another view. Start your own.")
        if action.stop:
            await job.stop()
        state = "has ended" if job.ended.is_set() else "is still running"
        output = f"{job.take_output().rstrip()}\n[Job {job.number} {state}.]"
        return CallResult("ok", output.lstrip())
