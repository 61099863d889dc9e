"""Finding past bugs: fixes whose tests fail on the parent commit, and pass with the real fix."""

import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Final, Literal, TypeAlias

import anyio
from anyio.lowlevel import checkpoint

from ...config import Home, load_config
from ...config.toml import ConfigError
from ...core.check.output import counts_in, gist
from ...core.routing.route import CHECKED_TASK
from ...core.text import counted, one_line
from ...events import SaysoError
from ...privacy import Privacy
from ...sandbox import diagnose
from ...sandbox.openings import Openings
from ...sandbox.shell import Shell
from ...sandbox.supervisor import Ran
from ...session.workspace import sandbox_rules_for
from .candidates import MAX_FILES, MAX_LINES, Fix, Misfit, fix_in
from .checks import check_for, narrowed
from .copies import laid_out
from .history import ProjectHistory, changed_lines
from .limits import config_of

Dropped: TypeAlias = Misfit | Literal["repeat", "no_runner", "still_fails", "slow", "passes"]

_WHY: Final[dict[Dropped, str]] = {
    "no_test": "did not change both source and tests",
    "large": f"changed more than {MAX_LINES} lines or {MAX_FILES} files of source, or added one",
    "feature": "added a function or class that the tests call",
    "repeat": "repeated a later fix",
    "no_runner": "had no test that sayso knows how to run (give --check)",
    "still_fails": "failed the check even with the real fix",
    "slow": "had a check that ran out of time",
    "passes": "passed the check without the fix",
}
_MAX_FAILURES_IN_A_ROW: Final = 40
"""Beyond this, the history is taken to be too old for the packages that are installed."""


class PastBug(Fix, frozen=True):
    check: str
    date: str
    subject: str
    """For the report. No agent sees it."""


class BugMiner:
    """Searches a history, newest first. What it has found stays if the search is cancelled."""

    def __init__(
        self, home: Home, history: ProjectHistory, check: str | None, limit_s: float
    ) -> None:
        self._home, self._history = home, history
        config = config_of(home, history)
        own, suggested = config.check_for(CHECKED_TASK), config.suggested_check
        configured = own or suggested
        self._template = check or (narrowed(configured) if configured else None)
        self._is_suggested = bool(suggested) and not (check or own)
        self._limit_s = min(limit_s, config.settings.check_timeout_s)
        self._patches: set[tuple[str, ...]] = set()
        self._first_failure = ""
        self.bugs: list[PastBug] = []
        self.dropped = Counter[Dropped]()

    async def is_sandboxed(self) -> bool:
        """Whether checks run in a sandbox. Raises if this check may not run without one."""
        is_there = (await diagnose(self._history.root)).available
        if self._is_suggested and not is_there:
            raise SaysoError(
                "There is no sandbox, so the check that this repository suggests is not run."
                " Name a check with --check, or see `sayso doctor` for how to get a sandbox."
            )
        return is_there

    async def search(self, count: int, on_commit: Callable[[], object] = tuple) -> None:
        history, failures = self._history, 0
        await self.is_sandboxed()
        for changes in history.changes(history.commits()):
            on_commit()
            await checkpoint()
            fix = fix_in(history, changes)
            found = fix if isinstance(fix, str) else await self._prove(fix)
            if isinstance(found, str):
                self.dropped[found] += 1
            else:
                self.bugs.append(found)
            if found in ("still_fails", "slow"):
                failures += 1
            elif found == "passes" or isinstance(found, PastBug):
                failures = 0
            if len(self.bugs) == count or failures == _MAX_FAILURES_IN_A_ROW:
                return

    def why_no_more(self) -> str:
        """Why the other commits were dropped, and what might bring more bugs."""
        reasons = [f"{self.dropped[key]:,} {why}" for key, why in _WHY.items() if self.dropped[key]]
        total = counted(self.dropped.total(), "commit")
        parts = [f"Of {total} left out, {'; '.join(reasons)}."] if reasons else []
        if self._first_failure:
            parts.append(self._first_failure)
        if self._history.is_shallow:
            parts.append("This clone is shallow. `git fetch --unshallow` gets its history.")
        return " ".join(parts) or "There is no commit with a parent."

    async def _prove(self, fix: Fix) -> PastBug | Dropped:
        home, history = self._home, self._history
        patch = history.patch(fix.commit, fix.sources)
        if (lines := (*changed_lines(patch, "-"), *changed_lines(patch, "+"))) in self._patches:
            return "repeat"
        async with laid_out(home, history, fix, fixed=True) as copy:
            if (check := check_for(fix, copy, history.root, self._template)) is None:
                return "no_runner"
            after = await self._run(check, copy)
        if after.exit_code != 0:
            self._first_failure = self._first_failure or (
                f"With the fix {fix.commit[:8]}, `{check}` gave:"
                f" {one_line(gist(after.output, 300), 300) or 'no output'}"
            )
            return "slow" if after.exit_code is None else "still_fails"
        async with laid_out(home, history, fix) as copy:
            before = await self._run(check, copy)
        if before.exit_code in (0, None):
            return "passes" if before.exit_code == 0 else "slow"
        # With fewer tests run than before, not even the real fix would count as verified.
        ran_before, ran_after = (counts_in(each.output) for each in (before, after))
        if ran_before and (ran_after.ran if ran_after else 0) < ran_before.ran:
            return "still_fails"
        self._patches.add(lines)
        return PastBug(
            fix.commit, fix.sources, fix.tests, check, *history.date_and_subject(fix.commit)
        )

    async def _run(self, check: str, copy: Path) -> Ran:
        """Run a check as a session would, but with no log and never a network."""
        try:
            config = load_config(self._home.config, copy)
        except ConfigError as error:  # In the old commit's own `.sayso.toml`.
            return Ran(1, str(error))
        rules = sandbox_rules_for(self._home, config, Privacy(str(copy), config.private))
        shell = Shell(copy, dict(os.environ), rules).opened(Openings(config.settings.sandbox.ports))
        try:
            return await shell.run(check, self._limit_s, is_check=True)
        finally:
            with anyio.CancelScope(shield=True):
                await shell.shared.aclose()
