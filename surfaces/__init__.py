"""Where people meet a session. A surface shows updates and sends commands, and decides nothing.

The names here, with those in `sayso.events`, are the public API for surface plug-ins.
"""

from ..core.text import printable
from ..core.words.narration import narrate
from ..core.words.wording import question_facts, question_title
from ..session.surface import Link, Surface

__all__ = ["Link", "Surface", "narrate", "printable", "question_facts", "question_title"]
