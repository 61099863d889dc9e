"""Answering a surface's queries, and choosing among agents and models."""

from pathlib import PurePath
from typing import assert_never

from anyio import to_thread
from msgspec.structs import replace

from ...config import Config, OpenAIAgent
from ...config.toml import nearest
from ...core.consent import grants
from ...core.consent.for_the_turn import for_the_turn
from ...core.summaries import cost_report, grants_text, status_of
from ...core.words.explanation import explain, story_text
from ...core.words.wording import lasts_for
from ...events import ModelChosen, Query, Queued, Receipt, SaysoError, Status
from ...store.reader import read_rows, record_of
from ..config import LiveConfig
from ..journal import Journal
from ..permissions import Coordinator
from ..turn.host import AttemptInputs, Gauge, Gauges
from ..workspace import Workspace


class Queries:
    def __init__(
        self,
        journal: Journal,
        workspace: Workspace,
        config: LiveConfig,
        coordinator: Coordinator,
        inputs: AttemptInputs,
    ) -> None:
        self._journal, self._workspace, self._config = journal, workspace, config
        self._coordinator, self._inputs = coordinator, inputs

    def status(self) -> Status:
        journal, config, inputs = self._journal, self._config.current, self._inputs
        status = status_of(
            journal.state, config.policy, journal.approvals, self._coordinator.offline
        )
        gauge = inputs.gauges.get(status.agent)
        given = journal.remembered_answers.given
        remembered = (a for a in given if a.for_session and not a.repeats(config.project_rules))
        terms = [*for_the_turn(journal.state, journal.approvals, journal.remembered_answers)]
        return replace(
            status,
            narrow={each.agent: each.brief for each in terms},
            model=getattr(config.settings.agents.get(status.agent), "model", None) or "",
            tokens=gauge.tokens if gauge else None,
            window=gauge.window if gauge else None,
            queued=tuple(Queued(each.id, each.prompt.text) for each in inputs.inbox.messages),
            jobs=len(self._workspace.shared.jobs.running),
            lasting=(
                *(each.whole for each in terms),
                *(f"{e.agent}: {lasts_for(e.kind, [e.scope])}, this session" for e in remembered),
            ),
            commands=inputs.recipes.descriptions,
        )

    async def answer(self, query: Query) -> Receipt:
        journal, workspace = self._journal, self._workspace
        match query.topic:
            case "models":
                return await self._models()
            case "grants":
                text = grants_text(self.status(), self._config.current.project_rules)
            case "why":
                latest = journal.state.latest.number if journal.state.latest else 0
                turn = latest if query.turn is None else query.turn
                records = map(record_of, read_rows(journal.path))
                text = await to_thread.run_sync(story_text, explain(records, turn))
            case "jobs":
                jobs = workspace.shared.jobs.running
                shown = (f"Job {j.number}: {j.command}\n{j.output.last_lines}" for j in jobs)
                text = (
                    "\n\n".join(map(str.rstrip, shown)) or "Nothing is running in the background."
                )
            case "context":
                status = self.status()
                text = _context_text(status, self._inputs.gauges.get(status.agent))
            case "cost":
                text = cost_report(journal.state)
            case "diff":
                edits = (
                    e for e in journal.state.edits.applied if e.workspace == str(workspace.root)
                )
                changes = [change for edit in edits for change in edit.changes]
                text = await workspace.history.diff(changes) or "This session has changed no file."
            case _:
                assert_never(query.topic)
        return Receipt(message=text)

    async def _models(self) -> Receipt:
        models = await _server_models(self._config.current)
        settings, chosen = self._config.current.settings, self.status().agent
        lines = [
            f"{'*' if name == chosen else ' '} {name}: {agent.kind}, "
            f"{'local' if agent.looks_local else 'off this machine'}"
            for name, agent in settings.agents.items()
        ]
        if models:
            own = getattr(settings.agents[settings.primary], "model", "")
            lines.append(f"On {settings.primary}'s server:")
            lines += (f"{'*' if model == own else ' '} {model}" for model in models)
        return Receipt(message="\n".join(lines), choices=(*settings.agents, *models))


def _context_text(status: Status, gauge: Gauge | None) -> str:
    if gauge is None:
        return (
            f"There is no figure for {status.agent}. An openai or embedded agent has one from its "
            "next request on."
        )
    parts = sorted(gauge.parts().items(), key=lambda part: -part[1])
    total, window = sum(tokens for _, tokens in parts), gauge.window
    of = f"of {window:,} ({total / window:.0%})" if window else "and its window is unknown"
    lines = [f"{status.agent} holds about {total:,} tokens {of}."]
    lines += (f"{tokens:>9,}  {name}" for name, tokens in parts if tokens > 0)
    if status.cached_share is not None:
        lines.append(f"{status.cached_share:.0%} of its latest request came from the cache.")
    return "\n".join(lines)


async def agent_for(name: str, live: LiveConfig, journal: Journal, gauges: Gauges) -> str:
    """The agent of that name, or else the primary, once it has been given that model."""
    if name.lower() in live.current.settings.agents:
        return name.lower()
    models = await _server_models(live.current)
    config = live.current  # It may have been tightened meanwhile.
    agents, primary = config.settings.agents, config.policy.primary
    forms = {name.lower(), f"{name.lower()}:latest"}
    named = (each for each in models if forms & {each.lower(), PurePath(each).name.lower()})
    if (model := next(named, None)) is None:
        known = nearest(name, [*agents, *models])
        raise SaysoError(f"There is no agent or local model {name!r}; {known}.")
    changed = agents | {primary: replace(agents[primary], model=model)}
    live.adopt(replace(config, settings=replace(config.settings, agents=changed)))
    gauges.pop(primary, None)
    moved = grants.on_reload(journal.with_a_yes, agents, changed)
    await journal.commit(ModelChosen(primary, model), *moved)
    return primary


async def _server_models(config: Config) -> list[str]:
    primary = config.settings.agents[config.policy.primary]
    if not (isinstance(primary, OpenAIAgent) and primary.looks_local):
        return []
    from ...engines.discovery import local_models

    return [*dict.fromkeys([*await local_models(primary), primary.model])]
