"""Why a turn went where it went, and where another config would have sent it."""

from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from ...events import SaysoError
from ..output import print_json, print_result
from .options import AnyId, From, Id, Json, announce, origin_of, report, source


def why(
    name: Id,
    turn: Annotated[int | None, typer.Option(min=1, help="Only this turn.")] = None,
    dsn: From = None,
    json: Json = False,
) -> None:
    """Tell why each turn went where it went, and who allowed what."""
    from ...core.explanation import explain, story_text
    from ...tools.replay.logs import Damage

    damage = Damage()
    with source(dsn) as reader:
        [log] = reader.logs(name)
        story = list(damage.gather([log], lambda log: explain(log.records(), turn)))
    if turn and not (story or damage.problems):
        raise SaysoError(f"Session {log.session} has no turn {turn}.")
    if json:
        print_json([asdict(sentence) | origin_of(log) for sentence in story])
    else:
        announce(log)
        print(story_text(story))
    report(damage)


def whatif(
    config: Annotated[Path, typer.Option(metavar="FILE", help="The config to try.")],
    name: AnyId = None,
    json: Json = False,
) -> None:
    """Decide each recorded turn again under another config. Runs no engine."""
    from ...config import Config, load_config
    from ...tools.replay.logs import Damage
    from ...tools.replay.whatif import compare, comparisons_text

    if not config.is_file():
        raise SaysoError(f"There is no config file {config}.")

    @cache
    def config_for(workspaces: frozenset[str]) -> Config:
        first, *others = map(Path, sorted(workspaces) or ["/"])
        return load_config(config, first, earlier=others)

    config_for(frozenset[str]())  # A bad config is an error even with no session to try it on.
    damage = Damage()
    with source() as reader:
        logs = reader.logs(name)
        found = list(damage.gather(logs, lambda log: compare(log.records(), config_for)))
    changed = [each for each in found if each.changed or each.unknown]
    print_result(changed, partial(comparisons_text, total=len(found)), json=json)
    report(damage)
