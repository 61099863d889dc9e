"""How an embedded agent's `model` names a file on the Hugging Face hub."""

import re
from typing import Final

from msgspec import Struct

from ..patterns import regex

_REPOSITORY: Final = "unsloth/Qwen3.5-4B-GGUF"
_FILE: Final = "Qwen3.5-4B-Q4_K_M.gguf"
_REVISION: Final = "e87f176479d0855a907a41277aca2f8ee7a09523"

DEFAULT_MODEL: Final = f"{_REPOSITORY}/{_FILE}@{_REVISION}"
DEFAULT_MODEL_TITLE: Final = "Qwen3.5 4B (2.7 GB, Apache-2.0)"

_NAME: Final = regex(r"(\w[\w.-]*/[\w.-]+)(?:[/:]([^@]+))?(?:@([\w.-]+))?", re.ASCII)


class HubName(Struct, frozen=True):
    repository: str
    file: str
    """A file's whole name, or a quantisation that is part of it."""
    revision: str


def hub_name(model: str) -> HubName | None:
    """Read `owner/repository[/file.gguf or :quantisation][@revision]`. All else is a path."""
    match = _NAME.fullmatch(model)
    if not match or match[1].lower().endswith(".gguf"):
        return None
    repository, file, revision = match.groups()
    usual = _REVISION if repository == _REPOSITORY else "main"
    return HubName(repository, file or "Q4_K_M", revision or usual)
