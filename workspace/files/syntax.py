"""The syntax error that a change brings into a file. No I/O."""

import ast
import json
import tomllib
import warnings
from posixpath import splitext
from typing import Final

from .outline import error_lines

_MAX_CHARS: Final = 500_000


def new_syntax_error(name: str, old: str, new: str) -> str:
    """Where and how `new` is broken, or nothing if it is sound or no worse than `old`."""
    if len(new) > _MAX_CHARS:
        return ""
    error = _parser_error(name, new)
    if error == "":
        return ""
    if error and not (old.strip() and _parser_error(name, old)):
        return error
    # A file that was broken already, or is in a newer dialect, is judged by its count of faults.
    lines = error_lines(name, new)
    if not lines or len(lines) <= len(error_lines(name, old)):
        return ""
    known = set(old.split("\n"))
    changed = next((at for at, line in enumerate(new.split("\n"), 1) if line not in known), 1)
    return f"near line {min(lines, key=lambda line: abs(line - changed))}"


def _parser_error(name: str, text: str) -> str | None:
    """What the format's own parser objects to: empty if nothing, None if there is no parser."""
    try:
        match splitext(name)[1].lower():
            case ".py" | ".pyi":
                with warnings.catch_warnings(action="ignore"):
                    ast.parse(text)
            case ".json" if text.strip():
                json.loads(text)
            case ".toml":
                tomllib.loads(text)
            case _:
                return None
    except SyntaxError as error:
        return f"line {error.lineno or 1}: {error.msg}"
    except json.JSONDecodeError as error:
        is_comment = text.startswith(("//", "/*"), error.pos)  # Many tools' JSON allows those.
        return None if is_comment else f"line {error.lineno}: {error.msg}"
    except tomllib.TOMLDecodeError as error:
        return str(error)
    except (ValueError, RecursionError, MemoryError):
        return None
    return ""
