"""`$SAYSO_ASK`, the command by which a confined program asks sayso for a file or for the check.

It posts to a name that only the relay answers, so it works wherever there is a relay.
"""

import os
import shlex
import sys
from pathlib import Path
from typing import Final

ASK_HOST: Final = "sayso.invalid"
ASK_VARIABLE: Final = "SAYSO_ASK"

_SOURCE: Final = """
import json, os, socket, sys
host, port, verb, *paths = [*sys.argv[1:3], *(sys.argv[3:] or ["help"])]
if verb == "hook":
    given = json.load(sys.stdin).get("tool_input", {})
    named = (given.get(key) for key in ("file_path", "notebook_path", "path"))
    if not (paths := [p for p in named if isinstance(p, str) and not os.path.lexists(p)]):
        sys.exit()
body = b"\\0".join(os.fsencode(os.path.abspath(path)) for path in paths)
head = f"POST http://{host}/{verb} HTTP/1.1\\r\\nHost: {host}\\r\\nContent-Length: {len(body)}"
with socket.create_connection(("127.0.0.1", int(port))) as relay:
    relay.sendall(head.encode() + b"\\r\\n\\r\\n" + body)
    answer = relay.makefile("rb").read().partition(b"\\r\\n\\r\\n")[2]
if verb != "hook":
    sys.stdout.buffer.write(answer)
"""


def write_ask_command(folder: Path, port: int) -> Path:
    """Put the command in a folder. `hook` takes the file from a Claude Code hook's input."""
    python = shlex.join([os.path.realpath(sys.executable), "-ISc", _SOURCE, ASK_HOST, str(port)])
    (command := folder / "sayso-ask").write_text(f'#!/bin/sh\nexec {python} "$@"\n', "utf-8")
    command.chmod(0o700)
    return command
