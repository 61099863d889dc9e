"""Keeping a session under the limits that its subfolders set."""

from pathlib import Path

from anyio import to_thread
from msgspec.structs import replace

from ..config import Config
from ..config.subfolders import read_subfolders
from ..core.handoff import Brief
from ..events import Changed, Entry, SettingsReloaded, Subfolder, Tried, Used, Warned
from ..privacy import PRIVATE_TEXT, Privacy
from ..workspace.files import legible
from .journal import Journal


class Subfolders:
    """A limit that has bound the session is logged, and binds it whatever becomes of its file.

    A file that cannot be read closes its folder only until it is mended.
    """

    def __init__(self, journal: Journal, privacy: Privacy) -> None:
        self._journal, self._privacy = journal, privacy
        self._bound = dict.fromkeys(journal.state.subfolders)
        self._unread: dict[Subfolder, str] = {}
        self._elsewhere: list[Path] | None = None
        """The files in the session's earlier workspaces, from which it may still quote."""
        privacy.bind(self._bound)

    async def find(self) -> list[Path]:
        return await to_thread.run_sync(self._find, abandon_on_cancel=True)

    async def heed(self, config: Config, files: list[Path]) -> None:
        """Put the limits of these files in force, for the agent that is at work."""
        limits, unread = read_subfolders(config, files)
        new = [each for each in limits if each not in self._bound]
        problems = [problem for each, problem in unread.items() if each not in self._unread]
        self._bound |= dict.fromkeys(new)
        self._unread, turn = unread, self._journal.state.turn
        self._privacy.bind([*self._bound, *unread], turn.leg.agent if turn else None)
        if storable := tuple(each for each in new if legible(each.folder) == each.folder):
            await self._journal.commit(SettingsReloaded(config.policy, storable))
        for problem in map(legible, problems):
            await self._journal.commit(
                Warned(f"{problem} Its folder is private until it is mended.")
            )

    def _find(self) -> list[Path]:
        if self._elsewhere is None:
            earlier = sorted(self._journal.state.workspaces - {str(self._privacy.root)})
            self._elsewhere = [file for root in earlier for file in Privacy(root).limits_files()]
        return [*self._elsewhere, *self._privacy.limits_files()]


def without_barred(brief: Brief, privacy: Privacy) -> Brief:
    """For a local agent, whose brief no redactor sees: none of the files that it is denied."""
    if not privacy.bars_any:
        return brief
    is_barred = privacy.is_barred

    def tried(each: Tried) -> Tried:
        return replace(each, diff=PRIVATE_TEXT) if any(map(is_barred, each.files)) else each

    def entry(each: Entry) -> Entry:
        match each:
            case Used(files=files) if any(map(is_barred, files)):
                return replace(each, arguments="{}", output=PRIVATE_TEXT, files=())
            case Changed(files=files) if any(map(is_barred, files)):
                return replace(each, diff=PRIVATE_TEXT)
            case Tried():
                return tried(each)
            case _:
                return each

    return replace(
        brief,
        history=tuple(map(entry, brief.history)),
        tried=tuple(map(tried, brief.tried)),
        attached=tuple(each for each in brief.attached if not is_barred(each.path)),
        instructions=tuple(each for each in brief.instructions if not is_barred(each.path)),
        images=tuple(each for each in brief.images if not is_barred(each.name)),
    )
