"""Output for programs."""

import json
from typing import Final

import msgspec

INTERRUPTED: Final = 130
"""The exit code."""


def print_json(value: object) -> None:
    # ASCII only, so that no control character in a model's text reaches a terminal.
    print(json.dumps(msgspec.to_builtins(value)))
