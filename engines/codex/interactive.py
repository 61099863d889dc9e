"""Codex with its own interface, and the person's settings, hooks and dialogs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Final

from ...config.agents import CodexAgent
from ...sandbox.confinement import Confinement
from ..interactive import InteractiveEngine
from .engine import QUIET, CodexEngine, confined_variables, quoted, through_relay
from .home import Provider

_OF_ITS_NEWS: Final = ("raw.githubusercontent.com", "github.com")
"""Codex fetches announcements and a list of plug-ins at each start, and no setting stops that."""


class InteractiveCodex(InteractiveEngine[CodexAgent], CodexEngine):
    refused_options = ("--remote", "--cloud", "--worktree")

    def provider(self, env: Mapping[str, str]) -> Provider:
        return Provider((*self.agent.argv, *self.options), env)

    def prepare(
        self, note: str, confinement: Confinement, env: Mapping[str, str], folder: Path
    ) -> tuple[Sequence[str], Mapping[str, str]]:
        provider = self.provider(env)
        told = f"{provider.setting('developer_instructions')}\n\n{note}".strip()
        # Codex could not save an answer about trust, as its config is not its to change.
        # A copy has none of the settings and hooks that trust would let it load.
        trust = provider.trust_in(self.root) or ("trusted" if confinement.copy else "untrusted")
        # Sandboxes do not nest everywhere. sayso's is the stricter, unless Codex is not to write.
        is_read_only = provider.setting("sandbox_mode") == "read-only"
        settings = (
            *([f"model={quoted(self.agent.model)}"] if self.agent.model else ()),
            *QUIET,
            *([] if provider.has_plugins else ["features.plugins=false"]),
            *_without_news(confinement),
            *([] if is_read_only else ['sandbox_mode="danger-full-access"']),
            f'projects={{{quoted(self.root)}={{trust_level="{trust}"}}}}',
            *([f"developer_instructions={quoted(told)}"] if note else ()),
            f"model_provider={quoted(provider.name)}",
            *(through_relay(confinement.api, provider) if confinement.api else ()),
        )
        # The last setting counts, and those after a subcommand outrank those before it.
        own = (word for setting in settings for word in ("-c", setting))
        variables = confined_variables(confinement, provider, env)
        return [*self.options, *own, *self.operands], {**env, **variables}


def _without_news(confinement: Confinement) -> Iterator[str]:
    """Keep Codex from those hosts, and yield the settings by which its commands can ask for one."""
    if confinement.relay:
        port = confinement.relay[0]
        for name in ("no_proxy", "NO_PROXY"):
            yield f"shell_environment_policy.set.{name}={quoted(port.variables[name])}"
        port.shunned = _OF_ITS_NEWS
