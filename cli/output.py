"""Output for programs."""

import json

import msgspec


def print_json(value: object) -> None:
    # ASCII only, so that no control character in a model's text reaches a terminal.
    print(json.dumps(msgspec.to_builtins(value)))
