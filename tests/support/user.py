"""A user with a home, a config and a project, who runs the installed command."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pexpect

SAYSO = str(Path(sys.executable).with_name("sayso"))


def toml(value):
    """JSON's strings, numbers and arrays are also TOML's."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


class User:
    def __init__(self, folder):
        self.home, self.data, self.project, self.bin = (
            folder / name for name in ("home", "data", "project", "bin")
        )
        for path in (self.home, self.data, self.project, self.bin):
            path.mkdir(parents=True)
        # Only these programs are on the PATH, so that no agent on this machine can be started.
        # Nor is there a sandbox, whatever the machine has, until a test calls `install`.
        for name in ("sh", "bash", "cat", "env", "git", "grep", "ls", "rm", "sleep", "touch"):
            self.install(name)
        self.env = {
            "HOME": str(self.home),
            "SAYSO_HOME": str(self.data),
            "PATH": str(self.bin),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            # No test may look at the ports on which this machine has model servers of its own.
            "SAYSO_DISCOVER": "",
            # Or each new user would wait for the secret scanner's rules to be compiled.
            "KF_RULE_CACHE_DIR": str(Path(sys.prefix, "secret-rules")),
        }

    def install(self, name):
        """Put one of the system's programs on the PATH."""
        found = shutil.which(name, path="/usr/bin:/bin")
        assert found, f"This test needs {name} in /usr/bin."
        (self.bin / name).symlink_to(found)

    def become(self, monkeypatch):
        """Make this process the user's own, for tests that call sayso's code directly."""
        for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
            monkeypatch.delenv(name)
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(self.project)

    def configure(self, **settings):
        lines = (f"{key} = {toml(value)}\n" for key, value in settings.items())
        (self.data / "config.toml").write_text("".join(lines))

    def bind(self, text, monkeypatch):
        """Install a policy, for this process and for the commands that the user runs."""
        (path := self.home / "policy.toml").write_text(text)
        self.env["SAYSO_POLICY"] = str(path)
        monkeypatch.setenv("SAYSO_POLICY", str(path))
        return path

    def program(self, name, source):
        """Put a Python program on the PATH."""
        path = self.bin / name
        path.write_text(f"#!{sys.executable} -S\n{source}\n")
        path.chmod(0o755)
        return path

    def run(self, *args, input="", **env):
        return subprocess.run(
            [SAYSO, *map(str, args)],
            input=input,
            cwd=self.project,
            env=self.env | env,
            capture_output=True,
            text=True,
            timeout=80,
        )

    def json(self, *args, **env):
        return json.loads(self.run(*args, "--json", **env).stdout)

    def terminal(self, *args, size=(40, 120), **env):
        return pexpect.spawn(
            SAYSO,
            list(map(str, args)),
            cwd=self.project,
            env=self.env | env,
            encoding="utf-8",
            dimensions=size,
            timeout=30,
        )

    def events(self, session="last"):
        lines = self.run("replay", "export", session, "--format", "jsonl").stdout.split("\n")
        return [json.loads(line) for line in lines if line]

    def files(self):
        paths = (path for path in self.project.rglob("*") if path.is_file())
        return {str(path.relative_to(self.project)): path.read_bytes() for path in paths}
