"""Offering the commits that an engine made in its copy, and making them after a yes."""

import secrets
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from textwrap import indent
from typing import Final

import anyio
from anyio.to_thread import run_sync

from ...core.consent.tool_policy import Ask
from ...core.text import counted, last_lines, printable
from ...events import GitOpened, Progress, SaysoError, Warned
from ...sandbox.openings import Openings
from ...workspace.copy.commits import CopyCommits
from ...workspace.copy.recommit import (
    CommitPlan,
    CommitPlanner,
    count_made,
    shown_path,
    write_script,
)
from ...workspace.history.history import doing
from ...workspace.history.saving import Origin
from ...workspace.paths import real, remove_tree
from ..context import TurnContext
from ..egress.gate import Gate
from .writes import Writes

_TIMEOUT_S: Final = 600
"""The time for all the commits, whose hooks may run a project's tests."""


async def offer_commits(context: TurnContext, gate: Gate) -> None:
    """Offer the commits of an attempt that is done. Each is either made or named in a warning."""
    try:
        made = await context.workspace.copy.commits()
    except SaysoError as error:
        lost = f"The commits in {context.turn.leg.agent}'s copy could not be read"
        await context.journal.commit(Warned(f"{lost}, so its edits stay uncommitted. {error}"))
        return
    if made.line or made.aside:
        await _CommitOffer(context, gate, made).run()


class _CommitOffer:
    def __init__(self, context: TurnContext, gate: Gate, made: CopyCommits) -> None:
        self._context, self._gate, self._made = context, gate, made
        self._turn, self._workspace = context.turn, context.workspace
        self._agent = context.turn.leg.agent
        self._waiting = [commit.message for commit in made.line]
        """The messages of the commits that have not been made."""
        self._done: list[str] = []

    async def run(self) -> None:
        why = "The turn was interrupted."
        try:
            why = await self._offer() if self._waiting else ""
        except SaysoError as error:
            why = str(error)
        finally:
            with anyio.CancelScope(shield=True):
                await self._context.journal.commit(*map(Warned, self._report(why)))

    async def _offer(self) -> str:
        """Ask, and commit. Returns why any commits are still waiting."""
        workspace = self._workspace
        merged, store = self._turn.attempts[-1].changes, workspace.history.store
        moved = await workspace.history.moved_by_git(self._turn.number)
        planner = CommitPlanner(self._made, merged, workspace.view, store, workspace.masks, moved)
        planned = partial(doing, "plan the commits", planner.plan)
        plan = await planned()
        if plan.commits:
            # A hook can run the engine's code, which must not see a private file's history.
            runs_hooks = not await run_sync(workspace.shell.sandbox_rules.histories)
            if await self._gate.clear_call(self._turn, await self._question(plan, runs_hooks)):
                return "There was no yes."
            if await planned() != plan:
                return "Your repository changed while the question was open."
            if failure := await self._commit(plan, runs_hooks):
                return failure
        return "They hold no change that may go into your repository." if self._waiting else ""

    async def _question(self, plan: CommitPlan, runs_hooks: bool) -> Ask:
        parts = list[str]()
        for number, (message, files) in enumerate(plan.commits, 1):
            names = (f"  {shown_path(p)}{'' if f else ' (removed)'}" for p, f in files.items())
            parts += (f"Commit {number} of {len(plan.commits)}", _quoted([message]), *names)
        if not runs_hooks:
            hooks = "Your hooks do not run, since git's history may hold a private file."
        elif not await self._workspace.shell.is_sandboxed():
            hooks = "Your hooks run with no sandbox, so they could reach the network and any file."
        elif plan.top != self._workspace.root:
            hooks = "Your hooks run in the sandbox, and may write to the whole repository."
        else:
            hooks = "Your hooks run in the sandbox."
        what = "It committed this in its copy. A yes commits it on your branch, in your name."
        return Ask("git", "\n".join(parts), " ".join([what, *plan.notes, hooks]))

    async def _commit(self, plan: CommitPlan, runs_hooks: bool) -> str:
        """Make the commits in the sandbox. Returns what went wrong, if anything did."""
        context, workspace, call = self._context, self._workspace, secrets.token_hex(5)
        await context.journal.commit(GitOpened(self._agent, call))
        context.journal.bus.publish(Progress("Committing"))
        ask = partial(self._gate.clear_call, self._turn)
        writes = Writes(context, Origin(self._turn.number, self._agent, call), ask)
        spool = await doing("prepare the commits", _new_spool)
        openings = Openings()
        openings.paths.add(spool)
        try:
            prepare = partial(write_script, plan, spool, runs_hooks=runs_hooks)
            command = await doing("prepare the commits", prepare, where=f"at {spool.parent}")
            run = partial(workspace.shell.opened(openings).run, access="git", writes=writes)
            async with writes.of_program():
                with nullcontext() if runs_hooks else workspace.showing_history():
                    ran = await run(command, _TIMEOUT_S)
        finally:
            self._done = [each.message for each in plan.commits[: count_made(plan, spool)]]
            for message in self._done:
                self._waiting.remove(message)
            with anyio.CancelScope(shield=True), suppress(OSError):
                await run_sync(remove_tree, spool)
        if ran.exit_code == 0:
            return ""
        how = "had to be stopped" if ran.exit_code is None else "failed"
        return f"git {how}:\n{printable(last_lines(ran.output.strip(), 2_000))}".removesuffix(":\n")

    def _report(self, why: str) -> Iterable[str]:
        agent, done, waiting, aside = self._agent, self._done, self._waiting, self._made.aside
        if done:
            yield f"Made {counted(len(done), 'commit')} of {agent}'s in your repository."
        if waiting:
            lost = f"Not made in your repository: {counted(len(waiting), 'commit')} of {agent}'s."
            yield f"{lost} The edits stay uncommitted. {why}\n{_quoted(waiting)}"
        elif why:
            yield f"Your index may not match the new commits, so check `git status`. {why}"
        if aside:
            lost = f"{counted(len(aside), 'commit')} on other branches of {agent}'s copy"
            yield f"Not offered: {lost}.\n{_quoted(aside)}"


def _new_spool() -> Path:
    """A folder to hand to the sandbox, which sees none of sayso's own."""
    return real(mkdtemp(prefix="sayso-commits-"))


def _quoted(messages: Sequence[str]) -> str:
    """Messages with each line marked, so that none can pass for sayso's own words."""
    return "\n\n".join(indent(message, "  > ", lambda _: True) for message in messages)
