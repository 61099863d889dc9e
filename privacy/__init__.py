"""The one answer to "is this private?": `paths` gives it for paths, and `secrets` for text."""

from .masks import Masks
from .paths import Privacy
from .redactor import MARK, PRIVATE_TEXT, Redactor
from .scanner import holds_secret
from .secrets import Secrets

__all__ = ["MARK", "PRIVATE_TEXT", "Masks", "Privacy", "Redactor", "Secrets", "holds_secret"]
