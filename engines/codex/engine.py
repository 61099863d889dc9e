"""Starting Codex for one attempt, with none of a repository's settings, and how it ended."""

import json
import math
import os
import re
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Final

import anyio
import msgspec
from anyio import to_thread

from ...config.agents import CodexAgent
from ...core.consent.egress import Grant
from ...core.handoff.consult import ADVISER
from ...core.routing.endings import Declined, Done, Ending, Failed
from ...events import SaysoError
from ...sandbox.confinement import Confinement
from ...sandbox.layout import HAS_NAMESPACES
from ...wire.framing import BadFrameError
from ...workspace.process import Child, Output, communicate, spawn
from ..agent_folder import OWN, stand_ins, uses_stand_ins
from ..base import EngineTraits, Host, ProgramRequirements
from ..program import OWN_ADDITIONS, ProgramEngine, early_exit, last_words, unreadable, user_home
from .home import Provider, codex_home, login_elsewhere, own_instructions, settings_files
from .translator import (
    GUARDED,
    CodexTranslator,
    find_rollout,
    read_frames,
    read_rollout,
    without_urls,
)

# A failure comes as a sentence, with no code.
_STATUS: Final = re.compile(r"status:? (\d{3})\b")
_LIMITED: Final = re.compile(r"usage limit|rate limit|quota exceeded|out of credits", re.I)
_TOO_LONG: Final = re.compile(r"context window|exceeds the maximum length", re.I)
_NO_LOGIN: Final = re.compile(r"missing environment variable|(log|sign) in again", re.I)
_DOWN: Final = re.compile(r"connection failed|stream disconnected|high demand|at capacity", re.I)
_STANDING_NOTICE: Final = re.compile(
    r"^(WARNING: (This thread|proceeding)|- To |warning: Untrusted project).*\n?", re.M
)

_SKILL_FOLDERS: Final = (".agents/skills", ".codex/skills")
_MAX_SKILL_FOLDERS: Final = 5_000

QUIET: Final = (
    "analytics.enabled=false",
    "feedback.enabled=false",
    'otel.exporter="none"',
    'otel.trace_exporter="none"',
    'otel.metrics_exporter="none"',
    "check_for_update_on_startup=false",
    "features.daemon_auto_start=false",
)
"""The settings that switch off its reports, its updates, and a server that would outlive it."""
_SETTINGS: Final = (
    *QUIET,
    # Look for no project above the workspace, and load no AGENTS.md: it is in the handoff.
    "project_root_markers=[]",
    "project_doc_max_bytes=0",
    # In an untrusted project every command would need an approval, which `exec` rejects. This way
    # only leaving the sandbox does, and no model may give that approval in a person's place.
    'approval_policy="on-request"',
    'approvals_reviewer="user"',
    "sandbox_workspace_write.network_access=false",
    "shell_environment_policy.ignore_default_excludes=false",
    # What a subagent does is not in the stream.
    "agents.enabled=false",
    # Each of these sends something that was not in the question, or to another place.
    'web_search="disabled"',
    "features.apps=false",
    "features.plugins=false",
    "features.memories=false",
    # With the API down, it would never end.
    "features.unbounded_connection_retries=false",
)

_CATALOG_S: Final = 15
_OFF: Final = """
    include_environment_context include_permissions_instructions skills.include_instructions
    features.shell_tool features.view_image features.goals features.sleep_tool
    features.image_generation tools.experimental_request_user_input.enabled
    tools.update_plan.enabled features.hooks
"""
_NO_TOOLS: Final[dict[str, object]] = {
    "tool_mode": None,
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "shell_type": "disabled",
}


class CodexEngine(ProgramEngine[CodexAgent]):
    traits = EngineTraits(instructions=("AGENTS.md", "AGENTS.override.md"))
    how_to_install = "Install it with `npm install -g @openai/codex`"
    tried_with = (0, 177, 3)

    def destination(self) -> str:
        return self.provider(self.variables(os.environ)).destination

    def provider(self, env: Mapping[str, str]) -> Provider:
        return Provider(self.agent.argv, env)

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        env = super().variables(base)
        # The destination that sayso names must come from Codex's settings alone.
        env.pop("OPENAI_BASE_URL", None)
        return env

    def requirements(self) -> ProgramRequirements:
        env = self.variables(os.environ)
        provider, home = self.provider(env), codex_home(env)
        # Codex saves a renewal beside the link's target, in a folder that is not its to write to.
        if provider.login_hosts and (target := login_elsewhere(home)):
            raise SaysoError(
                f"Codex's login is a link to {target}. Confined, it could not save a renewal "
                f"there, and would log you out. Move that file to {home / 'auth.json'}, and put "
                "the link in its place."
            )
        if provider.obstacle and HAS_NAMESPACES and self.agent.network != "open":
            raise SaysoError(
                "Codex's login is in the keyring, which would hand it all your other secrets too. "
                f'Set cli_auth_credentials_store = "file" in {home / "config.toml"} and run '
                '`codex login`, or give the agent network = "open".'
            )
        settings = tuple(settings_files(env))
        kept = ("auth.json", "skills", "*.lock", *(path.name for path in settings))
        is_in_keychain = provider.obstacle and not HAS_NAMESPACES
        keychains = [user_home(env) / "Library/Keychains"] if is_in_keychain else []
        own = ProgramRequirements(
            api="" if provider.may_have_residency else provider.api,
            hosts=provider.login_hosts,
            state=(home, *keychains),
            settings=settings,
            stand_ins=stand_ins(home, self.root, kept, ["sessions"]),
            obstacle=provider.obstacle,
            uses_keychain=bool(provider.obstacle),
            hidden=tuple(own_instructions(home)) if self.is_adviser else (),
            variables=("CODEX_*", "OPENAI_*", *provider.key_names),
        )
        return self.with_common_requirements(own)

    def adds(self) -> tuple[str, ...]:
        own = map(str, own_instructions(codex_home(self.variables(os.environ)))[:1])
        if self.is_adviser:
            return ("one line of instructions", *own)
        return (*OWN_ADDITIONS, "the list of your skills", *own)

    def own_logins(self, env: Mapping[str, str]) -> Collection[Path]:
        """Codex's own folders. Other logins are hidden, as its commands read anywhere unasked."""
        home = codex_home(env)
        return [home, login_elsewhere(home) or home]

    async def remembers(self, thread: str) -> bool:
        home = codex_home(self.variables(os.environ))
        return await to_thread.run_sync(find_rollout, home, thread) is not None

    async def run(self, grant: Grant, host: Host) -> Ending:
        handoff, thread = grant.handoff, grant.handoff.brief.thread
        env, confinement = self.variables(host.shell.environ), host.confinement
        provider, home = self.provider(env), codex_home(env)
        with ExitStack() as stack:
            scratch, for_advice = list[Path](), list[str]()
            if self.is_adviser:
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="sayso-")))
                launcher = [self.program(host.shell.root), *self.launcher[1:]]
                scratch, for_advice = [folder], await _disarm(launcher, env, folder, provider)
            env |= confined_variables(confinement, provider, env) if confinement else {}
            arguments = await to_thread.run_sync(
                _arguments, self.agent, host.root, thread, provider, confinement, for_advice
            )
            before = await to_thread.run_sync(read_rollout, home, thread)
            for file in own_instructions(home)[:1]:
                if not (confinement and file in confinement.requirements.hidden):
                    await host.declare_egress(file.stat().st_size, [str(file)])
            translator, stderr = CodexTranslator(self.name, host, handoff.size), Output()
            if not confinement:
                stack.enter_context(_tidying(host.root))
            async with self.start(host, arguments, env, scratch) as process:
                if error := await _follow(process, handoff.text, translator, stderr):
                    return unreadable("Codex", self.name, error)
        since = await to_thread.run_sync(read_rollout, home, translator.thread, before.end)
        await translator.settle(before, since)
        return self._ending(translator, process.returncode, stderr.text)

    def _ending(self, translator: CodexTranslator, code: int | None, stderr: str) -> Ending:
        if last := translator.last:
            if last.type == "turn.failed":
                return _failure(without_urls(last.error.message), translator.worked)
            return Declined("gave_up", why) if (why := translator.stopped_by) else Done()
        said = last_words(without_urls(_STANDING_NOTICE.sub("", stderr)))
        if crash := self.crash(code, said):
            return crash
        if _TOO_LONG.search(said):
            return Declined("context", said)
        advice = said or "Run `codex` by itself to see whether it works."
        return early_exit("Codex", code, advice)


async def _follow(
    process: Child, prompt: str, translator: CodexTranslator, stderr: Output
) -> BadFrameError | None:
    written, output = anyio.create_memory_object_stream[bytes](math.inf)

    async def pump() -> None:
        with written:
            await communicate(process, prompt.encode(), written.send_nowait, stderr.add)

    async with output, anyio.create_task_group() as tasks:
        tasks.start_soon(pump)
        try:
            async with aclosing(read_frames(output)) as frames:
                async for frame in frames:
                    await translator.handle(frame)
        except BadFrameError as error:
            tasks.cancel_scope.cancel()
            return error
    return None


def _failure(said: str, worked: bool) -> Ending:
    status = int(found[1]) if (found := _STATUS.search(said)) else 0
    if status == 401 or _NO_LOGIN.search(said):
        return Failed(
            f"Codex could not log in ({said}). "
            "Run `codex login`, or set the key that its provider's `env_key` names."
        )
    if status == 429 or _LIMITED.search(said):
        return Declined("rate_limited", said)
    if _TOO_LONG.search(said):
        return Declined("context", said)
    down = status >= 500 if status else bool(_DOWN.search(said))
    return Failed(f"Codex failed: {said}", unreachable=down and not worked)


def _arguments(
    agent: CodexAgent,
    root: Path,
    thread: str | None,
    provider: Provider,
    confinement: Confinement | None,
    for_advice: Sequence[str] = (),
) -> list[str]:
    """The command line of `codex exec`. `for_advice` are the settings of an adviser."""
    # Sandboxes do not nest everywhere, and sayso's is the stricter.
    sandbox = "danger-full-access" if confinement else "workspace-write"
    skills = ",".join(f"{{path={quoted(path)},enabled=false}}" for path in _skills(root))
    settings = (
        *_SETTINGS,
        # A project that the user's config trusts can set instructions and start MCP servers.
        f'projects={{{quoted(root)}={{trust_level="untrusted"}}}}',
        # Skills load whatever the trust, and a `$name` in a prompt sends one's whole text.
        f"skills.config=[{skills}]",
        *(through_relay(confinement.api, provider) if confinement and confinement.api else ()),
        *for_advice,
    )
    return [
        *("exec", "--json", "--skip-git-repo-check", "--sandbox", sandbox),
        *(("--ephemeral",) if for_advice else ()),
        *(word for setting in settings for word in ("-c", setting)),
        *(("--model", agent.model) if agent.model else ()),
        *(("resume", thread) if thread else ()),
        "-",
    ]


def confined_variables(
    confinement: Confinement, provider: Provider, env: Mapping[str, str]
) -> dict[str, str]:
    own = {"CODEX_SQLITE_HOME": str(codex_home(env) / OWN)} if uses_stand_ins(confinement) else {}
    if confinement.api and provider.is_built_in_local:
        own["CODEX_OSS_BASE_URL"] = confinement.api
    return own


def through_relay(relay: str, provider: Provider) -> Iterator[str]:
    """The settings that send requests to the relay, whole and plain so that it can record them."""
    yield "features.enable_request_compression=false"
    if provider.is_built_in_local:
        return
    fields = {"base_url": json.dumps(relay), "supports_websockets": "false"}
    if (name := provider.name) == "openai":  # The built-in provider cannot be changed.
        name, fields = "sayso", fields | {"name": '"OpenAI"', "requires_openai_auth": "true"}
        yield f'model_provider="{name}"'
    yield from (f"model_providers.{name}.{key}={value}" for key, value in fields.items())


@contextmanager
def _tidying(root: Path) -> Generator[None]:
    """Remove the empty mount points that Codex's sandbox leaves if it ends during a command."""
    absent = [root / name for name in GUARDED if not os.path.lexists(root / name)]
    try:
        yield
    finally:
        for path in absent:
            with suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                elif path.lstat().st_size == 0:
                    path.unlink()


def _skills(root: Path) -> Iterator[Path]:
    seen: set[Path] = set()
    for top in _SKILL_FOLDERS:
        for name, folders, files in os.walk(root / top, followlinks=True):
            if (folder := Path(name).resolve()) in seen:
                folders.clear()
                continue
            seen.add(folder)
            if len(seen) > _MAX_SKILL_FOLDERS:
                raise SaysoError(
                    f"{top} holds more than {_MAX_SKILL_FOLDERS:,} folders, too many to keep "
                    "Codex from loading them. Move it out of the workspace."
                )
            yield from (folder / file for file in files if file.lower() == "skill.md")


def quoted(text: Path | str) -> str:
    """Text as a TOML string, which is JSON's but for escaped surrogate pairs and a raw DEL."""
    return json.dumps(str(text), ensure_ascii=False).replace("\x7f", "\\u007f")


class _Catalog(msgspec.Struct):
    models: list[dict[str, Any]]


async def _disarm(
    launcher: Sequence[str], env: Mapping[str, str], folder: Path, provider: Provider
) -> list[str]:
    """The settings that leave an adviser no tools. The files that they name are put in `folder`.

    Some tools come with the model, and only a catalog of sayso's own takes those away.
    """
    argv, said = [*launcher, "debug", "models", "--bundled"], bytearray()
    try:
        with anyio.fail_after(_CATALOG_S):
            async with spawn(argv, cwd=folder, env=env) as process:
                await communicate(process, b"", said.extend, Output().add)
        models = msgspec.json.decode(said, type=_Catalog).models
    except (OSError, msgspec.DecodeError) as error:
        raise SaysoError("Codex did not list its models, so it could not be disarmed.") from error
    catalog = _Catalog([model | _NO_TOOLS for model in models])
    await anyio.Path(folder, "models.json").write_bytes(msgspec.json.encode(catalog))
    await anyio.Path(folder, "instructions.md").write_text(ADVISER)
    return [
        *(f"{key}=false" for key in _OFF.split()),
        *(f"mcp_servers.{name}.enabled=false" for name in provider.mcp_servers),
        *('developer_instructions=""', "notify=[]"),
        f"model_catalog_json={json.dumps(str(folder / 'models.json'))}",
        f"model_instructions_file={json.dumps(str(folder / 'instructions.md'))}",
    ]
