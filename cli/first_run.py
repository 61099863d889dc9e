"""Getting a model for someone who has none. Nothing is downloaded until they say so."""

import sys
import termios
from pathlib import Path

import anyio

from ..config import EmbeddedAgent, Home
from ..config.models import DEFAULT_MODEL, DEFAULT_MODEL_TITLE, hub_name
from ..core.text import printable


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str) -> bool:
    """Only a y or a yes that is typed after the question counts."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def offer_model(home: Home, workspace: Path) -> None:
    """Before a session opens on a terminal, offer the default model if its primary lacks it."""
    if not can_ask():
        return
    from ..session.config import find_config

    settings = anyio.run(find_config, home, workspace.resolve()).settings
    primary = settings.agents[settings.primary]
    if isinstance(primary, EmbeddedAgent) and primary.model == DEFAULT_MODEL:
        offer_default()


def offer_default() -> bool:
    """Whether the default model is here, after asking for it if it was not."""
    from ..engines.embedded.files import is_here

    if is_here(DEFAULT_MODEL):
        return True
    tell("sayso needs a local model that supports tools, and can run one itself.")
    if agreed := confirm(f"Download {DEFAULT_MODEL_TITLE} from Hugging Face?"):
        fetch(DEFAULT_MODEL)
    return agreed


def fetch(model: str) -> None:
    from ..engines.embedded.files import download, is_here, locate, title

    if (name := hub_name(model)) and not is_here(model):
        download(name, tell)
    tell(f"{title(model)} is in {locate(model).parent}.")
