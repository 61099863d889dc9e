"""The person's folder as a session holds it: what is private there, its shell, its history."""

import os
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from anyio.to_thread import run_sync
from msgspec.structs import replace

from ..config import Config, Home
from ..core.state.turn import Turn
from ..privacy import Masks, Privacy, Redactor, Secrets
from ..privacy.credentials import keys_in, real_credentials
from ..privacy.ignore import walk
from ..privacy.masks import held_in
from ..privacy.redactor import Unseen
from ..privacy.view import View
from ..sandbox.planner import SandboxRules
from ..sandbox.shared import Scratch
from ..sandbox.shell import SharedByCommands, Shell
from ..sandbox.supervisor import default_memory_bytes
from .journal import Journal

if TYPE_CHECKING:
    from ..workspace.copy import WorkspaceCopy
    from ..workspace.history.history import History
    from .stored.undo import Mover


class Workspace:
    shell: Shell

    def __init__(self, home: Home, root: Path, folder: Path, journal: Journal) -> None:
        """`folder` is the session's own, which `forget` erases. Call `adopt` before all else."""
        self.root, self.folder, state = root, folder, journal.state
        self.tmp = folder / "tmp"
        """What local commands and the check see as /tmp."""
        self.shared = SharedByCommands(Scratch(self.tmp))
        self.shared.jobs.record = journal.commit
        self.privacy = Privacy(str(root))
        since = datetime.fromisoformat(state.started).timestamp()
        self.secrets = Secrets(self.privacy, lambda: (path for path, _ in walk(root)), since)
        self.masks = Masks(folder / "masks.key")
        self.view = View(self.privacy)
        self._scratch_of_view = Scratch(folder / "tmp-of-view")
        self.shared_in_view = SharedByCommands(self._scratch_of_view, jobs=self.shared.jobs)
        """The /tmp and loopback of a cloud agent's commands, which no other commands share."""
        self._unseen = Unseen(self.view, self.secrets)
        self._learned_in: Turn | None = None
        self.looked_in: Turn | None = None
        """The turn in which the private files were last read."""
        self.skills: list[Path] = []
        """The folders of the person's own skills, which a local agent's commands can read."""
        self._home, self._journal, self._state = home, journal, state
        self._published = set[str]()
        self._token_names = set[str]()
        self._edited_out: Collection[str] = ()
        self._only: tuple[str, ...] = ()
        self._shows_history, self._save_limit, self._wants_relay = False, 0, False

    def adopt(self, config: Config) -> None:
        settings = config.settings
        self._token_names |= settings.token_names  # Earlier ones stay: a surface outlives a reload.
        rules = sandbox_rules_for(self._home, config, self.privacy)
        self._hidden_by_config, hidden = _paths(self.root, settings.sandbox.hidden), rules.hidden
        self.privacy.adopt(
            config.private, lambda: (*map(os.path.realpath, hidden), *real_credentials(os.environ))
        )
        self.looked_in, self._wants_relay = None, settings.sandbox.network == "relay"
        # With the bot's token, an engine or a command could forge a card.
        environ = {k: v for k, v in os.environ.items() if k not in self._token_names}
        sandbox_rules = replace(
            rules,
            secret_names=rules.secret_names | self._token_names,
            histories=self._histories,
            is_cloud_at_work=self._is_cloud_at_work,
        )
        self._save_limit = settings.save_limit_mb * 1_000_000
        if "history" in vars(self):
            self.history.limit = self._save_limit
        self.shell = Shell(self.root, environ, sandbox_rules, self.shared)

    def lend_skills(self, folders: Iterable[Path]) -> None:
        """Let local agents read these folders, even inside one such as `~/.claude`."""
        self.skills, hidden = [*folders], [*map(Path.resolve, self._hidden_by_config)]
        # A link could lead to any guarded folder.
        own = (at for at in self.skills if not at.is_symlink())
        lent = (at for at in map(Path.resolve, own) if not any(map(at.is_relative_to, hidden)))
        self.privacy.skills = tuple(f"{at}/" for at in lent)

    @property
    def keys(self) -> dict[str, str]:
        """The secrets that are in no file, each with the words to report it by."""
        named = keys_in(os.environ, self.shell.sandbox_rules.secret_names)
        return dict.fromkeys(self._edited_out, "what you edited out") | named

    async def relays_commands(self) -> bool:
        """Whether the network that a command may be given is the relay."""
        return self._wants_relay and await self.shell.is_sandboxed()

    def open_view(self, agent: str) -> None:
        """Add `sandbox.readable` to the view, and what the person has let an agent see."""
        own = (each for each in self._journal.remembered_answers if each.agent == agent)
        readable = [Path(os.path.normpath(each)) for each in self.shell.sandbox_rules.readable]
        asked = (Path(each.scope) for each in own if each.kind in ("read", "write"))
        if self._only:  # Whatever the config adds is part of the view that was narrowed.
            readable = [*_narrowed(readable, self.root, self._only)]
        self.view.show([*asked, *readable], self._only or None)

    @contextmanager
    def narrowed(self, agent: str, only: tuple[str, ...]) -> Generator[None]:
        """Keep the view to these files and folders, if there are any, within the block."""
        before, self._only = self._only, only
        self.open_view(agent)
        try:
            yield
        finally:
            if before != only:  # Else a draft that began meanwhile would lose its own bounds.
                self._only = before
                self.open_view(agent)

    async def clear_leftovers(self) -> None:
        """Drop the jobs, /tmp and builds of cloud agents' commands, which may hold any file."""
        for job in self.shared.jobs.running:
            if job.is_in_view:
                job.notes.append(f"Job {job.number} was stopped, as it began in another view.")
                await job.stop()
        await run_sync(self._scratch_of_view.close)
        if "copy" in vars(self):
            await self.copy.refresh()  # With no builder, it keeps no builds.

    def look_at_view(self) -> None:
        self.view.refresh()
        self._unseen.hidden.is_stale = True
        if self._learned_in is not (turn := self._state.turn):
            written = (c for c in self._state.edits.changes if c.author.endswith("check"))
            self._unseen.learn(self.shell.environ, {change.path for change in written})
            self._learned_in = turn

    def redactor(self) -> Redactor:
        """What withholds private text from an agent off the machine."""
        return Redactor(self.secrets, self.keys, self.masks, self._unseen)

    @contextmanager
    def keeping_back(self, files: Iterable[str], texts: Collection[str] = ()) -> Generator[None]:
        """Treat what a person took out of a handoff as private, for the length of the block."""
        self._edited_out = texts
        try:
            with self.privacy.keeping_back(files):
                yield
        finally:
            self._edited_out = ()

    @contextmanager
    def showing_history(self) -> Generator[None]:
        """Let commands see a private git history, for a check whose output goes to no engine."""
        self._shows_history = True
        try:
            yield
        finally:
            self._shows_history = False

    @cached_property
    def history(self) -> "History":
        from ..workspace.history.history import History

        return History(self.root, self.folder, self._save_limit)

    @cached_property
    def mover(self) -> "Mover":
        from .stored.undo import Mover

        return Mover(self.history, self._state, self._journal.commit)

    @cached_property
    def copy(self) -> "WorkspaceCopy":
        from ..workspace.copy import WorkspaceCopy

        others, store = self.folder.parent.glob("*/copy"), self.history.store
        return WorkspaceCopy(self.view, self.folder / "copy", store, others, self.masks)

    def leaked_tokens(self, text: str) -> dict[str, str]:
        """The masked tokens in a text, each with its file. A dependency's are public."""
        found = {value: path for value, path in self.masks.certain.items() if value in text}
        lent = self.copy.dependencies if "copy" in vars(self) else ()
        if unsure := found.keys() - self._published:
            self._published |= held_in((self.root / name for name in lent), unsure)
        return {value: path for value, path in found.items() if value not in self._published}

    def close(self) -> None:
        if "copy" in vars(self):
            self.copy.close()
        if "history" in vars(self) and not self._state.intents:
            self.history.store.drop_spares()

    def _is_cloud_at_work(self) -> bool:
        attempt = self._state.turn and self._state.turn.running
        return bool(attempt and attempt.off_machine and not attempt.is_consult)

    def _histories(self) -> list[Path]:
        turn = self._state.turn
        is_hidden = turn and turn.leaves_machine and not self._shows_history
        return self.secrets.read_history() if is_hidden else []


def sandbox_rules_for(home: Home, config: Config, privacy: Privacy) -> SandboxRules:
    """What a config lets the commands in `privacy`'s folder see and do."""
    wanted, root = config.settings.sandbox, privacy.root
    policies = (Path(each.limits.file) for each in config.policies)  # A DSN can hold a password.
    return SandboxRules(
        privacy,
        hidden=(*home.own_paths, *policies, *_paths(root, wanted.hidden)),
        writable=_paths(root, wanted.writable),
        readable=_paths(root, wanted.readable),
        secret_names=config.settings.secret_names,
        memory_bytes=(wanted.memory_mb or 0) * 1_000_000 or default_memory_bytes(),
        may_watch=wanted.watch,
        is_offline=config.policy.local_only,
    )


def _paths(root: Path, names: Iterable[str]) -> tuple[Path, ...]:
    return tuple(root / os.path.expanduser(name) for name in names)  # noqa: PTH111


def _narrowed(paths: Iterable[Path], root: Path, only: Iterable[str]) -> Iterator[Path]:
    """The paths apart from the workspace, and of the others the parts that `only` names."""
    named = [root / name for name in only]
    for path in paths:
        is_apart = not (path.is_relative_to(root) or root.is_relative_to(path))
        if is_apart or any(map(path.is_relative_to, named)):
            yield path
        else:
            yield from (each for each in named if each.is_relative_to(path))
