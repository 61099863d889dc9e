"""Why a turn went where it went, and where another config would have sent it."""

from pathlib import Path
from typing import Annotated

import typer

from ...events import Policy, SaysoError
from ..output import print_json
from .options import AnyId, Id, Json, logs, report


def why(
    name: Id,
    turn: Annotated[int | None, typer.Option(min=1, help="Only this turn.")] = None,
    json: Json = False,
) -> None:
    """Tell why each turn went where it went, and who allowed what."""
    from ...core.explanation import explain, story_text

    [log] = logs(name)
    story = list(explain(log.records(), turn))
    if turn and not story:
        raise SaysoError(f"Session {log.session} has no turn {turn}.")
    print_json(story) if json else print(story_text(story))


def whatif(
    config: Annotated[Path, typer.Option(metavar="FILE", help="The config to try.")],
    name: AnyId = None,
    json: Json = False,
) -> None:
    """Decide each recorded turn again under another config. Runs no engine."""
    from functools import cache

    from ...config import load_config
    from ...tools.replay.logs import Damage
    from ...tools.replay.whatif import compare, comparisons_text

    if not config.is_file():
        raise SaysoError(f"There is no config file {config}.")

    @cache
    def policy_in(workspace: str) -> Policy:
        return load_config(config, Path(workspace or "/")).policy

    policy_in("")  # A bad config is an error even if there is no session to try it on.
    damage = Damage()
    found = list(damage.gather(logs(name), lambda log: compare(log.records(), policy_in)))
    changed = [each for each in found if each.changed or each.unknown]
    print_json(changed) if json else print(comparisons_text(changed, len(found)))
    report(damage)
