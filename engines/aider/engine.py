"""Running aider for one attempt, and telling how it ended, which its exit code does not.

aider obeys the settings of any folder that it starts in, and reads and writes any path that its
model names. So it always works on the copy, which holds no settings, and asks sayso for each file.
"""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from msgspec.structs import replace

from ...agent.host import ProgramHost
from ...config.agents import AiderAgent
from ...core.consent.egress import Grant
from ...core.handoff.brief import Brief, Handoff, as_text
from ...core.routing.endings import Declined, Done, Ending, Failed
from ...core.text import one_line
from ...events import SaysoError, UsageReported
from ..base import EngineTraits, Host, ProgramRequirements
from ..program import ProgramEngine, Stderr, host_of, last_words, report_usage, through_cloud
from .dialogue import AiderDialogue, AnalyticsLog, HistoryLog
from .preferences import Preferences, gather, split_command

_API_ERROR: Final = re.compile(r"^litellm\.(\w+): .*", re.MULTILINE)
_OUT_OF_TRIES: Final = re.compile(r"Only \d+ reflections allowed, stopping\.\s*\Z")
_NO_LOGIN: Final = re.compile(r"AuthenticationError|no API keys|requires an OpenRouter API key")
_OUTAGES: Final = (
    "APIConnectionError",
    "BadGatewayError",
    "InternalServerError",
    "ServiceUnavailableError",
    "Timeout",
)

_GIT_VARIABLES: Final = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

_OFF: Final = (
    *("analytics", "check-update", "show-release-notes", "show-model-warnings", "detect-urls"),
    *("auto-commits", "dirty-commits", "gitignore", "auto-lint", "suggest-shell-commands"),
    *("pretty", "fancy-input"),
)
_SWITCHES: Final = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
    # Under `python -m aider`, a copy of the project's numpy.py would be imported.
    "PYTHONSAFEPATH": "1",
    # A path that was wrapped could be taken for its last line.
    "COLUMNS": "100000",
}


class AiderEngine(ProgramEngine[AiderAgent]):
    privacy = "judged"
    how_to_install = "Install it with `uv tool install aider-chat`"
    traits = EngineTraits(
        instructions=("CONVENTIONS.md", "AGENTS.md"), listing=True, copy=True, old_style=True
    )
    tried_with = (0, 86, 2)

    @property
    def launcher(self) -> Sequence[str]:
        return split_command(self.agent)[0]

    def destination(self) -> str:
        try:
            return f"{gather(self.agent).destination}, through aider"
        except SaysoError:
            # `run` meets the same error, and reports it before anything is started.
            return "nowhere, until aider's settings are corrected"

    def requirements(self) -> ProgramRequirements:
        preferences = gather(self.agent)
        own = ProgramRequirements(
            api=preferences.api,
            hosts=(host_of(url),) if (url := preferences.fixed_url) else (),
            settings=tuple(preferences.files),
            variables=(f"{preferences.prefix}_*",),
            environ=preferences.env,
        )
        return self.with_common_requirements(
            through_cloud(own, preferences.provider, preferences.env)
        )

    def adds(self) -> tuple[str, ...]:
        return ("its own instructions", "your system's name")

    def compose(self, brief: Brief) -> Handoff:
        # aider adds every file whose name is a word of the message, so the listing is one word.
        listing = brief.listing and f"[{','.join(brief.listing.splitlines())}]"
        # It would change the line ends, and run a message that starts with ! or / as a command.
        handoff = as_text(replace(brief, listing=listing))
        text = re.sub(r"\r\n?", "\n", handoff.text)
        if text[:1] in ("", "!", "/"):
            text = f"# The task\n\n{text}"
        return replace(handoff.reworded(text), brief=brief)

    async def run(self, grant: Grant, host: Host) -> Ending:
        preferences = gather(self.agent, host.shell.environ)
        host.scratch.mkdir(0o700, parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="aider-", dir=host.scratch) as folder:
            scratch = _AiderHome(Path(folder).resolve())
            scratch.furnish(preferences, grant.handoff.text)
            privacy, size = host.shell.privacy, grant.handoff.size
            dialogue = AiderDialogue(self.name, host, privacy, scratch.history, size)
            try:
                code, stderr = await self._converse(host, scratch, preferences, dialogue)
            finally:
                analytics = AnalyticsLog(scratch.analytics)
                usage = analytics.usage(self.name)
                is_whole = analytics.covers(HistoryLog(scratch.history))
                if usage or not is_whole:
                    await report_usage(host, usage or UsageReported(self.name), is_whole=is_whole)
        return self.crash(code, stderr) or _ending(dialogue, analytics, code, stderr)

    async def _converse(
        self,
        host: ProgramHost,
        scratch: "_AiderHome",
        preferences: Preferences,
        dialogue: AiderDialogue,
    ) -> tuple[int | None, str]:
        """Run aider, and return its exit code (None if it was stopped) and its stderr."""
        arguments, env = scratch.arguments(preferences), scratch.variables(preferences)
        if host.confinement and host.confinement.api:
            env |= dict.fromkeys(preferences.url_names, host.confinement.api)
        async with self.start(host, arguments, env, [scratch.home]) as process:
            with Stderr(process) as stderr:
                if not await dialogue.follow(process):
                    return None, ""
                return await process.wait(), await stderr.last_words()


def _ending(
    dialogue: AiderDialogue, analytics: AnalyticsLog, code: int | None, stderr: str
) -> Ending:
    if dialogue.overflowed:
        return Declined("context", "The chat or the reply is too long for aider's model.")
    if code != 0 or not analytics.was_answered:
        return _failure(dialogue, stderr)
    if _OUT_OF_TRIES.search(dialogue.tail):
        return Declined("stuck", "aider ran out of tries before its model gave edits that apply.")
    return Done() if dialogue.has_replied else Declined("gave_up", "aider's model gave no reply.")


def _failure(dialogue: AiderDialogue, stderr: str) -> Ending:
    errors = [(found[1], one_line(found[0], 500)) for found in _API_ERROR.finditer(dialogue.tail)]
    kind, said = errors[-1] if errors else ("", f"{last_words(dialogue.tail)}\n{stderr}".strip())
    if kind == "RateLimitError":
        return Declined("rate_limited", said)
    if _NO_LOGIN.search(said):
        return Failed(
            "aider could not log in. Set a valid API key for its model, such as OPENAI_API_KEY, "
            f"in your environment or in ~/.aider.conf.yml.\n{said}"
        )
    advice = said or "Run `aider` by itself to see whether it works."
    is_down = kind in _OUTAGES and not dialogue.has_replied
    return Failed(f"aider failed: {advice}", unreachable=is_down)


class _AiderHome:
    """A scratch folder that is aider's home while it looks for settings, and holds its logs."""

    def __init__(self, home: Path) -> None:
        self.home, self.message = home, home / "message"
        self.history, self.analytics = home / "traffic", home / "events"

    def furnish(self, preferences: Preferences, message: str) -> None:
        self.message.write_bytes(message.encode())
        self.history.touch()
        self.analytics.touch()
        config = {k: v if k == "alias" else v[-1] for k, v in preferences.options.items()}
        (self.home / ".aider.conf.yml").write_text(json.dumps(config))
        # With no fresh table of prices, it downloads one. It then finds its model in litellm's.
        prices = self.home / ".aider/caches/model_prices_and_context_window.json"
        prices.parent.mkdir(parents=True)
        prices.write_text('{"": {}}')

    def arguments(self, preferences: Preferences) -> list[str]:
        options = {
            "message-file": self.message,
            "llm-history-file": self.history,
            "analytics-log": self.analytics,
            "chat-history-file": os.devnull,
            "input-history-file": os.devnull,
            "map-tokens": 0,
            "line-endings": "lf",
            # This takes effect after settings are read, in time for a cloud's credential files.
            "set-env": f"HOME={preferences.home}",
        }
        return [*(f"--no-{name}" for name in _OFF), *(f"--{k}={v}" for k, v in options.items())]

    def variables(self, preferences: Preferences) -> dict[str, str]:
        # `pip install --user` puts aider itself under the real home.
        user_base = {"PYTHONUSERBASE": str(preferences.home / ".local")}
        packages = user_base if sys.platform == "linux" else {}
        folders = dict.fromkeys(("HOME", "TMPDIR"), str(self.home))
        return packages | preferences.env | _SWITCHES | _GIT_VARIABLES | folders
