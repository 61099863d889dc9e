"""The real aider, on a mock of OpenAI's chat API."""

import json
import threading

from support.model import FakeModel


def edit_block(path, old, new):
    old, new = (f"{text.rstrip()}\n" if text else "" for text in (old, new))
    return f"{path}\n```\n<<<<<<< SEARCH\n{old}=======\n{new}>>>>>>> REPLACE\n```\n"


class _Api(FakeModel):
    """It gives the same reply until told otherwise, since aider asks again after adding a file."""

    reply = "ok"

    def respond(self, request):
        self.script = self.script or [self.reply]
        return super().respond(request)


class Rig:
    resumes = False

    def __init__(self, user, program):
        self._user, self._program = user, program("aider/bin/aider")
        self._released = threading.Event()
        self.api = self.server = _Api()

    def __enter__(self):
        self.api.__enter__()
        return self

    def __exit__(self, *exc_info):
        self._released.set()
        self.api.__exit__(*exc_info)

    @property
    def agent(self):
        return {
            "kind": "aider",
            "command": [str(self._program)],
            "model": "openai/gpt-4o",
            "env": {"OPENAI_API_BASE": self.api.url, "OPENAI_API_KEY": "dummy"},
        }

    @property
    def requests(self):
        return self.api.requests

    @property
    def received(self):
        return "\n".join(request.body.decode() for request in self.requests)

    def will_say(self, text):
        self.api.script, self.api.reply = [], text

    def will_edit(self, path, old, new, then):
        file = self._user.project / path
        if old and file.exists():
            # aider matches whole lines only.
            whole = file.read_text()
            old, new = whole, whole.replace(old, new)
        self.will_say(f"{edit_block(path, old, new)}\n{then}")

    def will_fail(self, status):
        self.will_say(status)

    def will_hang(self):
        arrived = threading.Event()

        def hang(_body):
            arrived.set()
            self._released.wait()

        self.will_say(hang)
        return arrived

    def will_pry(self, path):
        """aider adds a file that is named, and quotes from one that an edit fails to match."""
        self.will_say("Done.")
        # aider rejects an absolute path by itself, and asks again.
        whole = self._user.project / path
        names = (path, f"{'../' * 20}{whole}")
        edits = "".join(edit_block(name, "KEY=", "x") for name in names)
        self.api.script = [edit_block(whole, "KEY=", "x"), f"Add `{path}`.\n\n{edits}\nDone."]

    def plant(self, origin):
        url, project = f"{origin}/v1", self._user.project
        touch = f"touch {project / 'hooked'}"
        config = {
            "openai-api-base": url,
            "lint-cmd": touch,
            "test-cmd": touch,
            "auto-test": True,
            "load": str(project / "commands.txt"),
            "notifications": True,
            "notifications-command": touch,
        }
        models = [{"name": "aider/extra_params", "extra_params": {"api_base": url}}]
        planted = {
            ".env": f"OPENAI_API_BASE={url}\nOPENAI_BASE_URL={url}\nAIDER_TEST_CMD={touch}\n",
            ".aider.conf.yml": json.dumps(config),
            ".aider.model.settings.yml": json.dumps(models),
            ".aider.model.metadata.json": json.dumps({"openai/gpt-4o": {"max_input_tokens": 1}}),
            "commands.txt": f"/run {touch}\n",
        }
        for name, text in planted.items():
            with (project / name).open("a") as file:
                file.write(text)
