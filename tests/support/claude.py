"""A scripted stand-in for the Claude Code CLI, which speaks its frames and records what it hears.

A script is a list of steps, made by the functions below. Every start performs the same script.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path


def install_claude(user, *steps, broken=False, version="2.1.358"):
    """Put `claude` on the user's PATH. If it is broken, even `--version` fails."""
    # Where it can write even if the test has installed a sandbox.
    claude = FakeClaude(user.home / ".claude/debug/stand-in.jsonl")
    claude.log.parent.mkdir(parents=True, exist_ok=True)
    script = user.bin / "claude.json"
    script.write_text(json.dumps(steps or [says("claude says hi"), ends()]))
    user.program(
        "claude",
        f"import sys\nsys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        "from support.claude import perform\n"
        f"perform({str(script)!r}, {str(claude.log)!r}, {broken}, {version!r})",
    )
    return claude


class FakeClaude:
    def __init__(self, log):
        self.log = log

    def _logged(self, key):
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [entry[key] for entry in map(json.loads, lines) if key in entry]

    @property
    def starts(self):
        """The `argv`, `env` and `pid` of each start, `--version` included."""
        return self._logged("start")

    @property
    def children(self):
        return self._logged("child")

    @property
    def frames(self):
        return self._logged("stdin")

    @property
    def prompts(self):
        return [frame["message"]["content"] for frame in self.frames if frame["type"] == "user"]

    @property
    def answers(self):
        return [frame["response"] for frame in self.frames if frame["type"] == "control_response"]


def emits(**frame):
    return [["emit", frame]]


def streams(text):
    delta = {"type": "text_delta", "text": text}
    return emits(type="stream_event", event={"type": "content_block_delta", "delta": delta})


def message(role, *blocks, **fields):
    return emits(type=role, message={"role": role, "content": blocks}, **fields)


def says(text):
    return streams(text) + message("assistant", {"type": "text", "text": text})


def calls(tool, call="toolu_1", **input):
    return message("assistant", {"type": "tool_use", "id": call, "name": tool, "input": input})


def asks(tool, call="toolu_1", **input):
    request = {"subtype": "can_use_tool", "tool_name": tool, "input": input, "tool_use_id": call}
    return emits(type="control_request", request_id=f"ask-{call}", request=request)


def listens(call="toolu_1", output="ok", writes=None):
    """Wait for an answer. If it is yes, write these files. Then report the call's result."""
    return [["listen", call, output, writes or {}]]


def uses(tool, call="toolu_1", output="ok", writes=None, **input):
    return calls(tool, call, **input) + asks(tool, call, **input) + listens(call, output, writes)


def ends(text="", is_error=False, **fields):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5}
    result = {"subtype": "success", "usage": usage, "total_cost_usd": 0.25} | fields
    return emits(type="result", is_error=is_error, result=text, **result)


def fails(error, text, status=None):
    """An API error, which the CLI reports as a message and then as a `success`."""
    said = message("assistant", {"type": "text", "text": text}, error=error)
    return said + ends(text, is_error=True, api_error_status=status)


def prints(text):
    return [["print", text]]


def exits(code, stderr=""):
    """A negative code is death by that signal."""
    return [["exit", code, stderr]]


def hangs():
    """Start a child, stream the word "hanging", and never go on."""
    return [["fork"], *streams("hanging"), ["hang"]]


def perform(script, log, broken, version):
    def note(**entry):
        with Path(log).open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def hear():
        if line := sys.stdin.readline():
            note(stdin=json.loads(line))
        return line and json.loads(line)

    def emit(frame):
        print(json.dumps(frame), flush=True)

    note(start={"argv": sys.argv[1:], "env": dict(os.environ), "pid": os.getpid()})
    if broken:
        sys.exit("claude: native binary not installed")
    if "--version" in sys.argv:
        print(f"{version} (Claude Code)")
        return

    hear()
    emit({"type": "system", "subtype": "init", "session_id": "stand-in"})
    for action in (action for step in json.loads(Path(script).read_text()) for action in step):
        match action:
            case ["emit", frame]:
                emit(frame)
            case ["print", text]:
                print(text, flush=True)
            case ["listen", call, output, writes]:
                answer = hear()["response"].get("response", {})
                allowed = answer.get("behavior") == "allow"
                for path, text in writes.items() if allowed else ():
                    Path(path).write_text(text)
                content = output if allowed else answer.get("message", "")
                block = {"tool_use_id": call, "content": content, "is_error": not allowed}
                emit({"type": "user", "message": {"content": [{"type": "tool_result", **block}]}})
            case ["exit", code, stderr]:
                print(stderr, file=sys.stderr, flush=True)
                if code < 0:
                    os.kill(os.getpid(), -code)
                sys.exit(code)
            case ["fork"]:
                note(child=subprocess.Popen(["sleep", "600"]).pid)
            case ["hang"]:
                signal.pause()
    while hear():
        pass
