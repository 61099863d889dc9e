"""sayso and its peers, each on a mock that answers at once and has it take a number of steps."""

import json
import sys
import time
from pathlib import Path

from support import responses
from support.model import FakeModel, call
from support.rigs.codex import provider, write_config
from support.user import SAYSO

from .harness import CACHE, command

PROMPT = "Say hello"


class Peer:
    """`arrivals` has the time and the size of each request of the last run's main conversation."""

    def __init__(self, user):
        self.user, self.arrivals, self.plan = user, [], []
        self.api = self.serve()

    def __enter__(self):
        self.api.__enter__()
        return self

    def __exit__(self, *exc_info):
        self.api.__exit__(*exc_info)

    def run(self, steps=()):
        self.plan, self.arrivals = list(steps), []
        argv, env = self.prepare()
        cost = command(self.user, argv, **env)
        assert len(self.arrivals) == len(steps) + 1, f"{argv} made {len(self.arrivals)} requests"
        return cost

    def serve(self):
        peer = self

        class Model(FakeModel):
            def respond(self, request):
                is_title = b"title generator" in request.body
                self.script = ["Hello." if is_title or not request.body else peer.next(request)]
                return super().respond(request)

        return Model()

    def next(self, request, last="Hello."):
        self.arrivals.append((time.perf_counter(), len(request.body)))
        return self.plan.pop(0) if self.plan else last


class Bare(Peer):
    def prepare(self):
        return [sys.executable, Path(__file__).with_name("bare.py"), self.api.url, PROMPT], {}


class Tuned(Bare):
    def prepare(self):
        return super().prepare()[0], {"TUNED": "1"}


class Sayso(Peer):
    def prepare(self):
        self.user.configure(agents={"local": self.api.agent()})
        return [SAYSO, "run", PROMPT], {}

    def read(self, path):
        return call("read_file", path=path)

    def shell(self, line):
        return call("shell", command=line)


class Codex(Peer):
    def serve(self):
        peer = self

        class Api(responses.FakeResponses):
            def respond(self, request):
                self.replies = [peer.next(request, responses.text("Hello."))]
                return super().respond(request)

        return Api()

    def prepare(self):
        write_config(
            self.user.home / ".codex/config.toml",
            model_provider="mock",
            model_providers={"mock": provider(self.api.origin)},
            analytics={"enabled": False},
            check_for_update_on_startup=False,
        )
        options = ["--json", "--skip-git-repo-check", "-s", "workspace-write"]
        env = {"MOCK_API_KEY": "dummy", "PATH": f"{self.user.bin}:{CACHE / 'node/bin'}"}
        return [CACHE / "codex/bin/codex", "exec", *options, PROMPT], env

    def read(self, path):
        return self.shell(f"cat {path}")  # It has no other way.

    def shell(self, line):
        return responses.shell(line)


class Opencode(Peer):
    def prepare(self):
        mock = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": self.api.url, "apiKey": "dummy"},
            "models": {"fake": {}},
        }
        env = {
            "OPENCODE_CONFIG_CONTENT": json.dumps(
                {"model": "mock/fake", "provider": {"mock": mock}}
            ),
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_PURE": "1",
        }
        return [CACHE / "opencode/bin/opencode", "run", PROMPT], env

    def read(self, path):
        return call("read", filePath=path)

    def shell(self, line):
        return call("bash", command=line, description="A step")


class Aider(Peer):
    def prepare(self):
        off = ("git", "analytics", "check-update", "show-release-notes", "show-model-warnings")
        options = [*(f"--no-{name}" for name in off), "--model", "openai/gpt-4o"]
        env = {
            "OPENAI_API_BASE": self.api.url,
            "OPENAI_API_KEY": "dummy",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }
        return [CACHE / "aider/bin/aider", *options, "--yes-always", "--message", PROMPT], env
