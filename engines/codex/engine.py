"""Starting Codex for one attempt, and making sense of how it ended."""

import math
import os
import re
from collections.abc import Collection, Mapping
from contextlib import aclosing, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import anyio
from anyio import to_thread

from ...config.settings import CodexAgent
from ...core.consent.egress import Grant
from ...core.routing.endings import Declined, Done, Ending, Failed
from ...events import SaysoError
from ...sandbox.layout import HAS_NAMESPACES
from ...wire.framing import BadFrameError
from ...workspace.process import Child, Output, communicate
from ..agent_folder import OWN, stand_ins
from ..base import EngineTraits, Host, ProgramRequirements
from ..program import OWN_ADDITIONS, ProgramEngine, early_exit, last_words, unreadable, user_home
from . import launch
from .frames import find_rollout, read_frames, read_rollout
from .home import Provider, codex_home, login_elsewhere, own_instructions, settings_files
from .translator import CodexTranslator, without_urls

# A failure comes as a sentence, with no code.
_STATUS: Final = re.compile(r"status:? (\d{3})\b")
_LIMITED: Final = re.compile(r"usage limit|rate limit|quota exceeded|out of credits", re.I)
_TOO_LONG: Final = re.compile(r"context window|exceeds the maximum length", re.I)
_NO_LOGIN: Final = re.compile(r"missing environment variable|(log|sign) in again", re.I)
_DOWN: Final = re.compile(r"connection failed|stream disconnected|high demand|at capacity", re.I)
_STANDING_NOTICE: Final = re.compile(
    r"^(WARNING: (This thread|proceeding)|- To |warning: Untrusted project).*\n?", re.M
)


class CodexEngine(ProgramEngine[CodexAgent]):
    traits = EngineTraits(instructions=("AGENTS.md", "AGENTS.override.md"))
    how_to_install = "Install it with `npm install -g @openai/codex`"
    tried_with = (0, 177, 3)

    def destination(self) -> str:
        return Provider(self.agent.argv, self.variables(os.environ)).destination

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        env = super().variables(base)
        # Not every version follows this. Without it, the destination is the same in all of them.
        env.pop("OPENAI_BASE_URL", None)
        return env

    def requirements(self) -> ProgramRequirements:
        env = self.variables(os.environ)
        provider, home = Provider(self.agent.argv, env), codex_home(env)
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
        own = ProgramRequirements(
            api="" if provider.may_have_residency else provider.api,
            hosts=provider.login_hosts,
            state=(
                home,
                *[user_home(env) / "Library/Keychains"]
                * (bool(provider.obstacle) and not HAS_NAMESPACES),
            ),
            settings=settings,
            stand_ins=stand_ins(home, self.root, kept, ["sessions"]) if HAS_NAMESPACES else {},
            obstacle=provider.obstacle,
            uses_keychain=bool(provider.obstacle),
            hidden=tuple(own_instructions(home)) if self.is_adviser else (),
            variables=("CODEX_*", "OPENAI_*", *provider.key_names),
        )
        return self.needing(own)

    def adds(self) -> tuple[str, ...]:
        own = map(str, own_instructions(codex_home(self.variables(os.environ)))[:1])
        if self.is_adviser:
            return ("one line of instructions", *own)
        return (*OWN_ADDITIONS, "the list of your skills", *own)

    def own_logins(self, env: Mapping[str, str]) -> Collection[Path]:
        """Its commands read anywhere, unasked."""
        home = codex_home(env)
        return [home, login_elsewhere(home) or home]

    async def remembers(self, thread: str) -> bool:
        home = codex_home(self.variables(os.environ))
        return await to_thread.run_sync(find_rollout, home, thread) is not None

    async def run(self, grant: Grant, host: Host) -> Ending:
        if not self.is_adviser:
            return await self._run(grant, host, None)
        with TemporaryDirectory(prefix="sayso-") as folder:
            env = self.variables(host.shell.environ)
            await launch.prepare([self.program(host), *self.launcher[1:]], env, Path(folder))
            return await self._run(grant, host, Path(folder))

    async def _run(self, grant: Grant, host: Host, for_advice: Path | None) -> Ending:
        """`for_advice` is the folder with an adviser's settings."""
        handoff, thread = grant.handoff, grant.handoff.brief.thread
        env, confinement = self.variables(host.shell.environ), host.confinement
        provider, home = Provider(self.agent.argv, env), codex_home(env)
        if confinement and confinement.view_mounts and HAS_NAMESPACES:
            env["CODEX_SQLITE_HOME"] = str(home / OWN)
        if confinement and confinement.api and provider.is_built_in_local:
            env["CODEX_OSS_BASE_URL"] = confinement.api
        more = [*launch.settings(for_advice, provider)] if for_advice else ()
        arguments = await to_thread.run_sync(
            launch.arguments, self.agent, host.root, thread, provider, confinement, more
        )
        before = await to_thread.run_sync(read_rollout, home, thread)
        for file in own_instructions(home)[:1]:
            if not (confinement and file in confinement.requirements.hidden):
                await host.declare_egress(file.stat().st_size, [str(file)])

        follower, stderr = CodexTranslator(self.name, host, handoff.size), Output()
        scratch = [for_advice] if for_advice else ()
        with nullcontext() if confinement else launch.tidying(host.root):
            async with self.start(host, arguments, env, scratch) as process:
                error = await _follow(process, handoff.text, follower, stderr)
        if error:
            return unreadable("Codex", self.name, error)
        since = await to_thread.run_sync(read_rollout, home, follower.thread, before.end)
        await follower.settle(before, since)
        return self._ending(follower, process.returncode, stderr.text)

    def _ending(self, follower: CodexTranslator, code: int | None, stderr: str) -> Ending:
        if last := follower.last:
            if last.type == "turn.failed":
                return _failure(without_urls(last.error.message), follower.worked)
            return Declined("gave_up", why) if (why := follower.stopped_by) else Done()
        said = last_words(without_urls(_STANDING_NOTICE.sub("", stderr)))
        if crash := self.crash(code, said):
            return crash
        if _TOO_LONG.search(said):
            return Declined("context", said)
        advice = said or "Run `codex` by itself to see whether it works."
        return early_exit("Codex", code, advice)


async def _follow(
    process: Child, prompt: str, follower: CodexTranslator, stderr: Output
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
                    await follower.handle(frame)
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
