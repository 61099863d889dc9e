"""How Codex is started, so that it follows the user's settings and none of a repository's."""

import json
import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final

import anyio
import msgspec

from ...config.settings import CodexAgent
from ...core.handoff.consult import ADVISER
from ...events import SaysoError
from ...sandbox.confinement import Confinement
from ...workspace.process import Output, communicate, spawn
from .home import Provider

GUARDED: Final = (".git", ".codex", ".agents", ".aws")
"""The folders of a workspace that Codex's sandbox keeps read-only."""

_SKILL_FOLDERS: Final = (".agents/skills", ".codex/skills")
_MAX_SKILL_FOLDERS: Final = 5_000

_SETTINGS: Final = (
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
    "analytics.enabled=false",
    "feedback.enabled=false",
    'otel.exporter="none"',
    'otel.trace_exporter="none"',
    'otel.metrics_exporter="none"',
    "check_for_update_on_startup=false",
    # With the API down, it would never end.
    "features.unbounded_connection_retries=false",
    "features.daemon_auto_start=false",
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


def arguments(
    agent: CodexAgent,
    root: Path,
    thread: str | None,
    provider: Provider,
    confinement: Confinement | None,
    for_advice: Sequence[str] = (),
) -> list[str]:
    """`for_advice` are an adviser's settings."""
    # Sandboxes do not nest everywhere, and sayso's is the stricter.
    sandbox = "danger-full-access" if confinement else "workspace-write"
    skills = ",".join(f"{{path={_quoted(path)},enabled=false}}" for path in _skills(root))
    settings = (
        *_SETTINGS,
        # A project that the user's config trusts can set instructions and start MCP servers.
        f'projects={{{_quoted(root)}={{trust_level="untrusted"}}}}',
        # Skills load whatever the trust, and a `$name` in a prompt sends one's whole text.
        f"skills.config=[{skills}]",
        *(_through(confinement.api, provider) if confinement and confinement.api else ()),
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


def _through(relay: str, provider: Provider) -> Iterator[str]:
    """The relay records requests as they are, so they go whole and as plain text."""
    yield "features.enable_request_compression=false"
    if provider.is_built_in_local:
        return
    fields = {"base_url": json.dumps(relay), "supports_websockets": "false"}
    if (name := provider.name) == "openai":  # The built-in provider cannot be changed.
        name, fields = "sayso", fields | {"name": '"OpenAI"', "requires_openai_auth": "true"}
        yield f'model_provider="{name}"'
    yield from (f"model_providers.{name}.{key}={value}" for key, value in fields.items())


@contextmanager
def tidying(root: Path) -> Generator[None]:
    """Remove the empty mount points that its sandbox leaves if it ends during a command."""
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


def _quoted(path: Path) -> str:
    """A JSON string is also TOML's, but for its escaped surrogate pairs and its raw DEL."""
    return json.dumps(str(path), ensure_ascii=False).replace("\x7f", "\\u007f")


class _Catalog(msgspec.Struct):
    models: list[dict[str, Any]]


async def prepare(launcher: Sequence[str], env: Mapping[str, str], folder: Path) -> None:
    """Some tools come with the model, and only a catalog of sayso's own takes those away."""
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


def settings(folder: Path, provider: Provider) -> Iterator[str]:
    yield from (f"{key}=false" for key in _OFF.split())
    yield from (f"mcp_servers.{name}.enabled=false" for name in provider.mcp_servers)
    yield from ('developer_instructions=""', "notify=[]")
    yield f"model_catalog_json={json.dumps(str(folder / 'models.json'))}"
    yield f"model_instructions_file={json.dumps(str(folder / 'instructions.md'))}"
