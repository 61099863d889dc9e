"""What the engines that start a program share: confining it, and following it to its end."""

import asyncio
import os
import re
import signal
from abc import abstractmethod
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path, PurePath
from typing import Final, Generic, Self, TypeVar
from urllib.parse import urlsplit

import anyio
from anyio.abc import ByteReceiveStream
from anyio.to_thread import run_sync
from msgspec.structs import replace

from ..agent.host import ProgramHost, Reporter
from ..config.agents import ProgramAgent
from ..core.hosts import Address
from ..core.routing.endings import Declined, Failed
from ..core.text import one_line, size_text
from ..core.words.wording import table_of
from ..events import AgentInspected, SaysoError, UsageReported, Warned
from ..privacy.credentials import without_secrets
from ..privacy.machine import visible_environ
from ..sandbox.layout import HAS_NAMESPACES
from ..sandbox.shell import NO_BYTECODE
from ..sandbox.watcher import spawn_watched
from ..wire.framing import BadFrameError, OversizedError
from ..workspace.process import Child, Output, communicate, spawn
from . import agent_folder
from .base import ProgramRequirements, SimpleEngine
from .executable import find_program, runs_from

OWN_ADDITIONS: Final = ("its own instructions", "the folder's path", "your system's name")
"""What each known agent's program adds to every request, in words for a question."""

_NO_HOSTS: Final = "sayso cannot tell where it connects, and it has no `hosts` in your config"
_OF_THE_NETWORK: Final = ("*_PROXY", "*_proxy", "NODE_USE_ENV_PROXY")
_A = TypeVar("_A", bound=ProgramAgent)
_LAST_CHARS: Final = 2_000
_DRAIN_S: Final = 1
_VERSION_S: Final = 15
_SIGNALLED: Final = 128
"""bubblewrap, like a shell, exits with this plus the number of the signal that killed its child."""
_new_enough: Final[set[tuple[str, ...]]] = set()
"""The commands whose version has passed. Asking aider again would cost each turn a second."""
BASE_URLS: Final = {
    "anthropic": "https://api.anthropic.com/v1",
    "deepseek": "https://api.deepseek.com/v1",
    "groq": "https://api.groq.com/openai/v1",
    "mistral": "https://api.mistral.ai/v1",
    "openai": "https://api.openai.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "xai": "https://api.x.ai/v1",
    "google": "https://generativelanguage.googleapis.com/v1beta",
}

_CLOUDS: Final = {
    ("bedrock", "sagemaker"): (".aws", ("AWS_*",)),
    ("vertex",): (".config/gcloud", ("GOOGLE_*", "CLOUD_ML_*", "CLOUDSDK_*", "VERTEX*")),
    ("foundry",): (".azure", ("AZURE_*",)),
}
_NAMED_FILES: Final = {
    ".aws": ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    ".config/gcloud": ("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG"),
    ".azure": ("AZURE_CONFIG_DIR",),
}


class ProgramEngine(SimpleEngine, Generic[_A]):
    """An engine that runs another program: it finds, confines and starts that program."""

    # A command that it runs can read any file, whatever sayso says of its other calls.
    privacy = "sandbox"
    how_to_install = "Install it"
    tried_with: tuple[int, ...] = ()
    """The version of the program that sayso's flags and guards were written for."""
    refuses_older = True
    """Whether `inspect` asks the program for its version, and refuses one before `tried_with`."""

    def __init__(self, name: str, agent: _A, root: Path | None = None) -> None:
        """`root` is where `inspect` looks for a program such as `./fixer`, if not here."""
        self.name, self.agent, self.root = name, agent, root or Path.cwd()
        self.title = PurePath(agent.argv[0]).name
        self._is_sandboxed = False

    @abstractmethod
    def destination(self) -> str:
        """Where the program sends what it is given, for people to read. It holds no secret."""

    async def inspect(self) -> AgentInspected:
        found = AgentInspected(self.name, self.destination())
        if not (program := find_program(self.agent.argv, self.agent.env, self.root)):
            return replace(found, unavailable="not_installed", detail=self._missing)
        if self.refuses_older and (command := (program, *self.launcher)) not in _new_enough:
            if advice := await self.outdated():
                return replace(found, unavailable="outdated", detail=advice)
            _new_enough.add(command)
        return found

    async def outdated(self) -> str:
        with suppress(SaysoError):
            if self.tried_with and () < (found := await self.version()) < self.tried_with:
                has, needed = dotted(found), dotted(self.tried_with)
                return f"{self.title} is at version {has}, and sayso needs {needed}. Update it."
        return ""

    async def version(self) -> tuple[int, ...]:
        """Ask the program for its version, empty if unreadable. Raises if it does not start."""
        if not (program := find_program(self.agent.argv, self.agent.env, self.root)):
            raise SaysoError(f"{self.agent.argv[0]} was not found")
        # Not in the workspace, whose settings the program would obey.
        given = self.launcher[1:]
        words = (str(self.root / w) if os.sep in w and w[0] == "." else w for w in given)
        argv, said, errors = [program, *words, "--version"], Output(), Output()
        try:
            async with spawn(argv, cwd=Path("/"), env=self.variables(os.environ)) as process:
                with anyio.move_on_after(_VERSION_S) as waiting:
                    if await communicate(process, b"", said.add, errors.add):
                        why = one_line(said.text + errors.text, 200)
                        raise SaysoError(f"--version failed: {why}")
        except OSError as error:
            raise SaysoError(str(error)) from error
        if waiting.cancelled_caught:
            raise SaysoError(f"--version gave no answer in {_VERSION_S} s")
        found = re.search(r"\b\d{1,9}\.\d{1,9}\.\d{1,9}\b", said.text)
        return tuple(map(int, found[0].split("."))) if found else ()

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        """The environment to start the program in."""
        return environment(self.agent, base)

    def with_common_requirements(self, own: ProgramRequirements) -> ProgramRequirements:
        """An engine's own requirements, plus any program's: its files, and its `env` variables."""
        agent = self.agent
        names_hosts = own.api or own.hosts or agent.hosts is not None
        if agent.looks_local and not (names_hosts or own.obstacle):
            own = replace(own, obstacle=_NO_HOSTS)
        try:
            if own.api:
                Address.of(own.api)
        except ValueError as error:
            raise SaysoError(f"The base URL of {self.title} must be http or https.") from error
        return replace(
            own,
            stand_ins=own.stand_ins if HAS_NAMESPACES else {},
            programs=tuple(runs_from(agent.argv, agent.env, self.root)),
            variables=(*own.variables, *agent.env),
            environ={**_own_variables(agent, os.environ), **own.environ},
        )

    def own_logins(self, env: Mapping[str, str]) -> Collection[Path] | None:
        """The credentials that the program needs, if a sandbox is to hide all the others."""
        return None

    @asynccontextmanager
    async def start(
        self,
        host: ProgramHost,
        arguments: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        scratch: Sequence[Path] = (),
        *,
        asks_first: bool = False,
        terminal: int | None = None,
    ) -> AsyncGenerator[Child]:
        """Run the program: confined if it can be, and else with the private files hidden.

        `arguments` follow its `launcher`. It may write to the `scratch` folders. It `asks_first`
        if it changes nothing but by calls that sayso permits. Confined, it can have a `terminal`.
        """
        async with host.watch_program(asks_first=asks_first) as observer, AsyncExitStack() as stack:
            program = self.program(host.shell.root)
            argv = [program, *self.launcher[1:], *arguments]
            env = {**(self.variables(host.shell.environ) if env is None else env), **NO_BYTECODE}
            if host.off_machine or host.confinement:
                env = await run_sync(self._inherited, host, env)
            if host.confinement:
                self._is_sandboxed, notes = True, list[str]()
                if agent_folder.uses_stand_ins(host.confinement):
                    await run_sync(agent_folder.make, host.confinement.requirements.stand_ins)
                try:
                    async with host.confinement.start(
                        argv, env, scratch, notes, observer, terminal
                    ) as process:
                        yield process
                finally:
                    await host.record(*map(Warned, notes))
                return
            own = self.own_logins(env)
            keep = None if own is None else [host.root / path for path in (program, *own)]
            must_hide = host.off_machine and self.privacy == "sandbox"
            wrapped = await host.shell.hide_private(argv, keep) if must_hide else None
            self._is_sandboxed = wrapped is not None
            observers, argv = [observer] if observer else [], wrapped or argv
            try:
                started = spawn_watched(argv, cwd=host.root, env=env, observers=observers)
                process = await stack.enter_async_context(started)
            except (OSError, ValueError) as error:
                raise SaysoError(
                    f"{self.title} could not be started: {error}. "
                    f"Check `command` and `env` under {table_of(self.name)}."
                ) from error
            yield process

    def _inherited(self, host: ProgramHost, env: Mapping[str, str]) -> dict[str, str]:
        """The variables set for the program, and of the person's only its own and the harmless."""
        theirs, confinement = host.shell.environ, host.confinement
        requirements = confinement.requirements if confinement else self.requirements()
        own = [*self.variables({})]
        own += requirements.variables if isinstance(requirements, ProgramRequirements) else ()
        own += () if confinement and confinement.relay else _OF_THE_NETWORK
        kept = visible_environ(env, own) | {k: v for k, v in env.items() if theirs.get(k) != v}
        if host.off_machine:
            return kept
        return without_secrets(env, host.shell.sandbox_rules.secret_names) | kept

    @property
    def launcher(self) -> Sequence[str]:
        """The words of the agent's `command` that start the program."""
        return self.agent.argv

    def program(self, root: Path) -> str:
        if not (program := find_program(self.agent.argv, self.agent.env, root)):
            raise SaysoError(self._missing)
        return program

    def crash(self, code: int | None, stderr: str) -> Declined | None:
        """The ending of a program that a signal killed, or None for any other exit code."""
        code = code or 0
        number = code - _SIGNALLED if self._is_sandboxed and code > 0 else -code
        if number not in signal.valid_signals():
            return None
        how = f"{self.title} died of signal {number} ({signal.strsignal(number)})."
        return Declined("crashed", f"{how}\n{stderr}".strip())

    @property
    def _missing(self) -> str:
        program = self.agent.argv[0]
        problem = "is not an executable file" if os.sep in program else "is not on the PATH"
        return (
            f"{program} {problem}. {self.how_to_install}, "
            f"or set `command` under {table_of(self.name)}."
        )


class Stderr:
    """Reads a program's stderr for the length of a block, so that the pipe never fills."""

    def __init__(self, process: Child) -> None:
        self._output = Output()
        self._reading = asyncio.create_task(self._read(process.stderr))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reading.cancel()

    async def last_words(self) -> str:
        await asyncio.wait([self._reading], timeout=_DRAIN_S)
        return last_words(self._output.text)

    async def _read(self, stream: ByteReceiveStream) -> None:
        with suppress(anyio.ClosedResourceError):
            async for chunk in stream:
                self._output.add(chunk)


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def last_words(text: str) -> str:
    """As much of the end of a program's output as a message has room for."""
    return text.strip()[-_LAST_CHARS:]


def early_exit(title: str, code: int | None, advice: str) -> Failed:
    how = "closed its output" if code is None else f"exited with code {code}"
    return Failed(f"{title} {how} before it finished.\n{advice}")


def unreadable(title: str, agent: str, error: BadFrameError) -> Failed:
    is_long = isinstance(error, OversizedError)
    what = f"a frame of more than {size_text(error.limit)}" if is_long else error
    return Failed(
        f"{title} sent something that sayso cannot read: {what}. "
        f"Check that `command` under {table_of(agent)} starts a current version."
    )


async def report_usage(host: Reporter, usage: UsageReported, *, is_whole: bool) -> None:
    """Log usage, even during a cancel. Unless it `is_whole`, more was spent than it shows."""
    with anyio.CancelScope(shield=True):
        await host.record(usage)
        if not is_whole:
            await host.cost_unknown()


def host_of(url: str) -> str:
    """A URL's host and port alone, since the rest can hold a secret."""
    with suppress(ValueError):
        if host := urlsplit(url).netloc.rpartition("@")[2]:
            return host
    return "a malformed base URL"


def settings_in(folder: Path, names: str) -> list[Path]:
    """The named files of a program's folder, and any scripts there that its settings may run."""
    scripts = (path for kind in ("sh", "py", "js") for path in folder.glob(f"*.{kind}"))
    return [*(folder / name for name in names.split()), *scripts]


def environment(agent: ProgramAgent, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The environment with an agent's `env` on top, each `${NAME}` value filled in."""
    return {**base, **_own_variables(agent, base)}


def _own_variables(agent: ProgramAgent, base: Mapping[str, str]) -> dict[str, str]:
    named = {key: re.fullmatch(r"\$\{(\w+)\}", value) for key, value in agent.env.items()}
    return {**agent.env, **{key: base.get(name[1], "") for key, name in named.items() if name}}


def user_home(env: Mapping[str, str]) -> Path:
    """The home folder, as a program that is started in this environment sees it."""
    return Path(env.get("HOME") or Path.home())


def through_cloud(
    requirements: ProgramRequirements, provider: str, env: Mapping[str, str]
) -> ProgramRequirements:
    """Add the login of a cloud such as Bedrock, whose signed requests cannot pass the relay."""
    for names, (folder, variables) in _CLOUDS.items():
        if any(name in provider.lower() for name in names):
            named = (Path(env[name]) for name in _NAMED_FILES[folder] if env.get(name))
            return replace(
                requirements,
                obstacle=f"it uses {provider}",
                settings=(*requirements.settings, user_home(env) / folder, *named),
                variables=(*requirements.variables, *variables),
            )
    return requirements
