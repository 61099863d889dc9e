"""A project's rules in a live session: each change goes to the config, the session and the log."""

from pathlib import Path

import anyio
from anyio.to_thread import run_sync

from .. import events as ev
from ..config.projects import add_rules, remove_rule
from ..core.consent.remembered_answers import rules_for
from ..core.words.wording import rule_text
from .config import LiveConfig
from .journal import Journal


class ProjectRules:
    def __init__(self, file: Path, root: Path, config: LiveConfig, journal: Journal) -> None:
        """`file` is the user's config, and `root` the project's folder."""
        self.root = root
        self._file, self._config, self._journal = file, config, journal
        self._lock = anyio.Lock()

    async def keep(self, request: ev.PermissionRequest) -> None:
        """Write the rules that a yes to this request makes. That yes must be in the log."""
        rules = rules_for(request.kind, request.scopes)
        with anyio.CancelScope(shield=True):
            async with self._lock:
                try:
                    await run_sync(add_rules, self._file, self.root, rules)
                except ev.SaysoError as error:
                    text = f"No rule was saved, so your Yes lasts only for this session. {error}"
                    await self._journal.commit(ev.Warned(text))
                    return
                self._config.set_rules([*self._config.current.project_rules, *rules])
                await self._journal.commit(
                    *(ev.ProjectRuleAdded(request.request, r.kind, r.scope) for r in rules)
                )

    async def remove(self, number: int, surface: str) -> None:
        """Remove the rule that `/grants` lists under this number."""
        with anyio.CancelScope(shield=True):
            async with self._lock:
                rules = [*self._config.current.project_rules]
                if not 1 <= number <= len(rules):
                    raise ev.SaysoError(f"This project has no rule {number}. /grants lists them.")
                rule = rules.pop(number - 1)
                self._config.set_rules(rules)
                await self._journal.commit(ev.ProjectRuleRemoved(surface, rule.kind, rule.scope))
                try:
                    await run_sync(remove_rule, self._file, self.root, rule)
                except ev.SaysoError as error:
                    raise ev.SaysoError(
                        f"The rule for {rule_text(rule)} has ended in this session, but is still"
                        f" in your config. {error} Remove it there yourself."
                    ) from error
