"""Finding a model's file on this machine. Only `download` ever contacts the hub."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Final

from ...config.models import DEFAULT_MODEL, DEFAULT_MODEL_TITLE, HubName, hub_name
from ...core.text import one_line
from ...events import SaysoError

SET_UP: Final = "sayso init --download"

# The hub's library reads these as it is imported.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_UPDATE_CHECK="1")


def locate(model: str) -> Path:
    """The model's file, or an error that says how to get it."""
    if name := hub_name(model):
        if file := _cached(name):
            return file
        raise SaysoError(f"The model {title(model)} is not downloaded. Run `{SET_UP}` to get it.")
    if not os.path.isfile(model):  # noqa: PTH113, since pathlib raises on a folder it cannot read
        raise SaysoError(f"There is no model file {model}. Set the agent's `model` to a GGUF file.")
    return Path(model)


def is_here(model: str) -> bool:
    try:
        locate(model)
    except SaysoError:
        return False
    return True


def title(model: str) -> str:
    if model == DEFAULT_MODEL:
        return DEFAULT_MODEL_TITLE
    return model if hub_name(model) else Path(model).name


def download(name: HubName, tell: Callable[[str], None]) -> None:
    """Put a model in the hub's cache. On a terminal, the library draws a progress bar."""
    from huggingface_hub import HfApi
    from huggingface_hub.hf_api import RepoFile
    from rich.filesize import decimal

    hub = HfApi()
    try:
        tree = hub.list_repo_tree(name.repository, revision=name.revision, recursive=True)
        sizes = {entry.path: entry.size for entry in tree if isinstance(entry, RepoFile)}
        if not (file := _choose(name, sizes)):
            others = ", ".join(sorted(each for each in sizes if each.endswith(".gguf"))) or "none"
            raise SaysoError(
                f"{name.repository} has no GGUF file for {name.file}. Name one in the agent's"
                f" `model`. It has: {one_line(others, 600)}"
            )
        tell(f"Downloading {file} ({decimal(sizes[file])}) from {hub.endpoint}.")
        hub.hf_hub_download(name.repository, file, revision=name.revision)  # pyright: ignore[reportUnknownMemberType]
    except SaysoError:
        raise
    except Exception as error:  # Its transports share no base class.
        raise SaysoError(
            f"Cannot download {name.repository}: {one_line(str(error), 400).rstrip('.')}."
            f" Check the name, the network and the disk, then run `{SET_UP}` again."
        ) from error


def _cached(name: HubName) -> Path | None:
    from huggingface_hub import scan_cache_dir
    from huggingface_hub.errors import CacheNotFound

    try:
        repositories = scan_cache_dir().repos
    except CacheNotFound:
        return None
    except (OSError, ValueError) as error:
        raise SaysoError(f"Cannot read the model cache: {error}") from error
    files = {
        file.file_path.relative_to(revision.snapshot_path).as_posix(): file.file_path
        for repository in repositories
        if (repository.repo_type, repository.repo_id) == ("model", name.repository)
        for revision in repository.revisions
        if name.revision in (revision.commit_hash, *revision.refs)
        for file in revision.files
    }
    return files.get(_choose(name, files))


def _choose(name: HubName, files: Collection[str]) -> str:
    """The one file of a repository that a hub name stands for, or ""."""
    stem = re.escape(name.file.lower().removesuffix(".gguf"))
    ending = re.compile(rf"(^|[/._-]){stem}\.gguf$", re.IGNORECASE)
    # A projector is the vision half of a model, and has the same quantisations.
    fitting = [f for f in files if ending.search(f) and "mmproj" not in f.lower()]
    return min(sorted(fitting), key=len, default="")
