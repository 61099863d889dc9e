"""The settings by which Codex has no tools, and sends little besides the question."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import anyio
import msgspec

from ...core.consult import ADVISER
from ...events import SaysoError
from ...workspace.process import Output, communicate, spawn
from .home import Provider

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
