"""Real projects' own install and test commands, through sayso and in a plain shell.

A scripted model runs them, and every question gets a yes: for the project, where that is offered.
This needs the network, for the clones and the packages.
"""

import os
import subprocess
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

import sayso
from sayso import events as ev
from sayso.core.check.output import counts_in
from support.model import FakeModel, call
from support.toolchains import equip
from support.user import User

from .harness import report

PROJECTS = {
    "pytoolz/toolz": (
        "python -m venv .venv && .venv/bin/pip install -e . pytest",
        ".venv/bin/pytest -q toolz",
    ),
    "python-humanize/humanize": ("uv sync --extra tests", "uv run pytest -q --benchmark-disable"),
    "python-poetry/cleo": ("poetry install --without doc", "poetry run pytest -q"),
    "tkem/cachetools": ("tox -e py --notest", "tox -e py --skip-pkg-install"),
    "tj/commander.js": ("npm ci", "node --test tests/option*.test.js"),
    "unjs/defu": ("pnpm install --frozen-lockfile", "pnpm vitest run"),
    "lukeed/clsx": ("yarn install", "yarn build && yarn test"),
    "servo/rust-fnv": ("cargo fetch", "cargo test"),
    "google/uuid": ("go mod download", "go test ./..."),
    "zserge/jsmn": ("true", "make test"),
}
_PASSED_ON = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT")

parser = ArgumentParser(prog="python -m benchmarks.projects", description=__doc__)
parser.add_argument("names", nargs="*", help="only these projects, as owner/name")
parser.add_argument("--clones", default="https://github.com/{owner}/{name}")


def outcome(has_passed, output):
    counts = counts_in(output)
    tests = f", {counts.ran - counts.failed} of {counts.ran} tests" if counts else ""
    return f"{'passes' if has_passed else 'fails'}{tests}"


def in_a_shell(user, install, test):
    line = f"({install}) >/dev/null 2>&1 && {test}"
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["bash", "-c", line], cwd=user.project, text=True, **streams)
    return outcome(done.returncode == 0, done.stdout)


async def through_sayso(user, model, install, test):
    asked = []

    def approve(question):
        request = question.request
        asked.extend([] if request.kind == "egress" else [request.kind])
        lasts = bool(request.scopes) and request.kind != "egress"
        return ev.Answer(request.request, True, always=lasts, in_project=lasts)

    model.script = [call("shell", command=install, network=True), call("shell", command=test)]
    async with sayso.open(user.project) as session:
        records = session.events()
        await session.run("Install, and test.", on_question=approve)
    results = [r.event async for r in records if isinstance(r.event, ev.ToolFinished)]
    if failed := [each.output[-600:] for each in results if each.status != "ok"]:
        report("  it said", failed[0])
    return f"{outcome(not failed, results[-1].output)}; questions: {', '.join(asked) or 'none'}"


def newcomer(folder, source, certificates):
    user = User(folder)
    equip(user)
    os.environ.clear()
    os.environ.update(user.env, **certificates)
    subprocess.run(["git", "clone", "--quiet", source, user.project], check=True)
    (user.project / ".git/info/exclude").write_text(".env\n")
    (user.project / ".env").write_text("DATABASE_PASSWORD=orchid-91-harbour\n")
    return user


def main(options):
    certificates = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    for project in options.names or PROJECTS:
        owner, name = project.split("/")
        source, commands = options.clones.format(owner=owner, name=name), PROJECTS[project]
        with TemporaryDirectory() as scratch, FakeModel() as model:
            user = newcomer(Path(scratch).resolve(), source, certificates)
            user.configure(agents={"local": model.agent()}, python={"may_approve_egress": True})
            report(f"{name}, sayso first", anyio.run(through_sayso, user, model, *commands))
            report(f"{name}, then a shell", in_a_shell(user, *commands))
            report(f"{name}, sayso the next day", anyio.run(through_sayso, user, model, *commands))


main(parser.parse_args())
