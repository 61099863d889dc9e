"""Answering a surface's queries."""

from typing import assert_never

from anyio import to_thread

from ..core.explanation import explain, story_text
from ..core.status import grants_text
from ..events import Query, Receipt
from ..store.chain import record_of
from ..store.reader import read_rows
from .models import list_models
from .services import Services


async def report(services: Services, query: Query) -> Receipt:
    journal = services.journal
    match query.topic:
        case "models":
            return await list_models(services)
        case "grants":
            text = grants_text(services.status())
        case "why":
            latest = journal.state.latest.number if journal.state.latest else 0
            turn = latest if query.turn is None else query.turn
            records = map(record_of, read_rows(journal.path))
            text = await to_thread.run_sync(story_text, explain(records, turn))
        case "jobs":
            jobs = services.workspace.shared.jobs.running
            shown = (f"Job {j.number}: {j.command}\n{j.output.last_lines}".rstrip() for j in jobs)
            text = "\n\n".join(shown) or "Nothing is running in the background."
        case "diff":
            root, history = str(services.workspace.root), services.workspace.history
            edits = [edit for edit in journal.state.edits.applied if edit.workspace == root]
            changes = [change for edit in edits for change in edit.changes]
            text = await history.diff(changes) or "This session has changed no file."
        case _:
            assert_never(query.topic)
    return Receipt(message=text)
