"""A whole trial: find the bugs, give each to each agent, and stop early on a signal."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import anyio

from ...config import Home
from ...config.toml import nearest
from ...core.text import counted, one_line
from ...events import SaysoError, Value
from ...surfaces.process import on_signal
from .copies import laid_out
from .history import GitInterruptedError, ProjectHistory
from .limits import config_of
from .mining import BugMiner
from .progress import TrialProgress
from .report import TrialReport, outcome_text, report_of
from .runs import AgentRunner, TrialRun


class TrialOptions(Value, frozen=True, kw_only=True):
    count: int
    check: str | None
    agents: Sequence[str]
    """Empty for the primary."""
    limit_s: float
    only_lists: bool
    asks: bool
    """Whether questions go to the terminal. If not, each is refused."""


class Trial:
    def __init__(self, home: Home, folder: Path, options: TrialOptions) -> None:
        self._home, self._options = home, options
        self._history = history = ProjectHistory(folder)
        settings = config_of(home, history).settings
        self._agents = [*dict.fromkeys(map(str.lower, options.agents or [settings.primary]))]
        for name in self._agents:
            if name not in settings.agents:
                raise SaysoError(f"There is no agent {name!r}; {nearest(name, settings.agents)}.")
        self._miner = BugMiner(home, history, options.check, options.limit_s)
        self._runs: list[TrialRun] = []
        self._is_interrupted = False

    async def run(self) -> TrialReport:
        options, progress, searching = self._options, TrialProgress(), anyio.CancelScope()
        runner = AgentRunner(self._home, progress, options.limit_s, asks=options.asks)

        def interrupt(_: object) -> None:
            self._is_interrupted = True
            searching.cancel()
            runner.stop()

        async with on_signal(interrupt), anyio.create_task_group() as tasks:
            tasks.start_soon(progress.draw)
            try:
                with searching:
                    await self._search(progress)
                if not options.only_lists:
                    await self._run_agents(progress, runner)
            except GitInterruptedError:
                self._is_interrupted = True
            except (SaysoError, OSError) as error:
                if not self._runs:
                    raise
                progress.note(f"The trial stopped early: {error}", "red")
                self._is_interrupted = True
            tasks.cancel_scope.cancel()
        agents = [] if options.only_lists else self._agents
        bugs, name = self._miner.bugs, self._history.root.name
        return report_of(name, bugs, agents, self._runs, interrupted=self._is_interrupted)

    async def _search(self, progress: TrialProgress) -> None:
        miner, count = self._miner, self._options.count
        if not await miner.is_sandboxed():
            progress.note(
                "warning: Old commits' tests run with no sandbox."
                " `sayso doctor` says how to get one.",
                "yellow",
            )
        await miner.search(count, lambda: progress.show(len(miner.bugs), count, "bugs found"))
        if not miner.bugs:
            raise SaysoError(f"Found no past bug to try. {miner.why_no_more()}")
        if len(miner.bugs) < count:
            progress.note(f"Found {counted(len(miner.bugs), 'bug')}. {miner.why_no_more()}", "dim")

    async def _run_agents(self, progress: TrialProgress, runner: AgentRunner) -> None:
        pairs = [*product(self._miner.bugs, self._agents)]
        for done, (bug, agent) in enumerate(pairs):
            if self._is_interrupted:
                return
            title = f"{agent} on {bug.commit[:8]}"
            progress.show(done, len(pairs), f"{title} {one_line(bug.subject, 30)}")
            async with laid_out(self._home, self._history, bug, alone=agent) as copy:
                if run := await runner.run(bug, agent, copy):
                    self._runs.append(run)
                    progress.note(f"{done + 1}/{len(pairs)} {title}: {outcome_text(run)}", "dim")
