"""The config that binds a session: the user's, and the limits that its subfolders add."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Final

from anyio import to_thread
from msgspec.structs import replace

from ..config import Config, Home, load_config
from ..config.loader import CLAUDE_NOTICE, read_subfolders, tightened
from ..config.models import DEFAULT_MODEL, DEFAULT_MODEL_TITLE
from ..config.toml import ConfigError
from ..core.consent import grants
from ..core.hosts import off_machine
from ..core.own_interface import ProgramKind, require_no_cost_limit
from ..events import ProjectRule, SettingsReloaded, Subfolder, Warned
from ..privacy import Privacy
from ..workspace.files.operations import legible
from .journal import Journal
from .workspace import Workspace

NO_MODEL: Final = (
    "Found no local model that supports tools. Start Ollama, llama.cpp or LM Studio with one, or"
    f" run `sayso init --download` to get {DEFAULT_MODEL_TITLE}."
)


async def find_config(
    home: Home,
    workspace: Path,
    *,
    local_only: bool = False,
    earlier: Collection[Path] = (),
    denied: Collection[str] = (),
    program: ProgramKind | None = None,
) -> Config:
    """Load the config, looking for a model if need be. The first warning then says what was picked.

    Finding nothing is no error, since undoing and escalating need no local model. The primary is
    then the default embedded model, whose engine says how to download it. A session for the
    person's own `program` needs no model, and escalates to none.
    """
    load = partial(
        load_config, home.config, workspace, local_only=local_only, earlier=earlier, denied=denied
    )
    if program:
        config = load(program=program)
        if off_machine(config.policy, config.policy.primary, None):
            require_no_cost_limit(config.policy, config.policy.primary)
        return replace(config, warnings=tuple(w for w in config.warnings if w != CLAUDE_NOTICE))
    if not (config := load()).primary_is_unset:
        return config

    from ..engines.discovery import discover, places_to_try
    from ..engines.embedded.files import is_here

    if found := await discover(places_to_try()):
        config = load(found=found.agent)
        news = f"No primary agent is configured. Using {found}."
    elif await to_thread.run_sync(is_here, DEFAULT_MODEL):
        news = f"No primary agent is configured. Using the embedded {DEFAULT_MODEL_TITLE}."
    else:
        news = NO_MODEL
    return replace(config, warnings=(news, *config.warnings))


def start_up_warnings(home: Home, config: Config) -> list[str]:
    """The warnings to give as a session opens. `/reload` and `doctor` give them all.

    That there is no model is left to the turn that needs one, and the notice about Claude waits.
    """
    is_due = NO_MODEL not in config.warnings and _notice_is_due(home, config)
    held_back = {NO_MODEL} if is_due else {NO_MODEL, CLAUDE_NOTICE}
    return [warning for warning in config.warnings if warning not in held_back]


def _notice_is_due(home: Home, config: Config) -> bool:
    """Whether the notice about Claude is new under this config. It then counts as given."""
    with suppress(OSError):  # If that cannot be remembered, it is given each time.
        if not config.policy.implicit:
            home.told.unlink(missing_ok=True)
        elif CLAUDE_NOTICE in config.warnings:
            digest = sha256(home.config.read_bytes() if home.config.exists() else b"").digest()
            if home.told.exists() and home.told.read_bytes() == digest:
                return False
            home.told.write_bytes(digest)
    return True


class LiveConfig:
    """The config in force. A policy or a `.sayso.toml` can tighten it while the session runs."""

    def __init__(
        self,
        config: Config,
        load: Callable[[], Awaitable[Config]],
        journal: Journal,
        workspace: Workspace,
        followers: Sequence[Callable[[Config], None]],
    ) -> None:
        """`load` reads the files again. The `followers` are told of each config adopted."""
        self.load = load
        self._journal, self._workspace, self._followers = journal, workspace, followers
        self._subfolders = _SubfolderLimits(journal, workspace.privacy)
        self.adopt(config)

    def adopt(self, config: Config) -> None:
        self.current = config
        self._journal.remembered_answers.adopt(config.project_rules)
        for follow in (self._workspace.adopt, *self._followers):
            follow(config)

    def set_rules(self, rules: Sequence[ProjectRule]) -> None:
        """Put these rules of the project's in force. No follower depends on them."""
        self.current = self.current.with_rules(rules)
        self._journal.remembered_answers.adopt(self.current.project_rules)

    async def tighten(self) -> None:
        """Put in force the limits that a policy or a `.sayso.toml` has gained.

        Raises if a `.sayso.toml` in the workspace, or above it, cannot be read.
        """
        turn = self._journal.state.turn
        self._workspace.open_view(turn.leg.agent if turn else "")
        files = await self._subfolders.find()
        await self._subfolders.heed(self.current, files)
        before = self.current
        if (config := tightened(before)) == before:
            return
        self.adopt(config)
        news, ended = (
            "A .sayso.toml has set new limits.",
            grants.on_policy(before.policy, config.policy),
        )
        if config.policies != before.policies:
            news = "A policy has changed."
            ended += grants.on_cost(config.policy, self._journal.state)
        warning = " ".join([news, *(each.problem for each in config.policies)]).strip()
        await self._journal.commit(SettingsReloaded(config.policy), *ended, Warned(warning))

    async def heed_limits(self) -> None:
        """Like `tighten`, for local work, which goes on past a file that cannot be read."""
        with suppress(ConfigError):
            await self.tighten()


class _SubfolderLimits:
    """The limits that the `.sayso.toml` files in subfolders set.

    A limit that has bound the session is logged, and binds it whatever becomes of its file.
    A file that cannot be read closes its folder only until it is mended.
    """

    def __init__(self, journal: Journal, privacy: Privacy) -> None:
        self._journal, self._privacy = journal, privacy
        self._bound = dict.fromkeys(journal.state.subfolders)
        self._unread: dict[Subfolder, str] = {}
        self._elsewhere: list[Path] | None = None
        """The `.sayso.toml` files of earlier workspaces, which the session may still quote."""
        privacy.bind(self._bound)

    async def find(self) -> list[Path]:
        return await to_thread.run_sync(self._find, abandon_on_cancel=True)

    async def heed(self, config: Config, files: list[Path]) -> None:
        """Put the limits of these `.sayso.toml` files in force, for the agent at work."""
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
