"""Real toolchains in the sandbox, with local packages: the person first, and sayso first."""

import io
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

from sayso import events as ev
from support.model import call
from support.postgres import PROGRAMS, Postgres
from support.session import live, of, turn
from support.toolchains import equip

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]


def wheel(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n"
        form = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        archive.writestr(f"{name}.py", "")
        for file, text in (("METADATA", about), ("WHEEL", form), ("RECORD", "")):
            archive.writestr(f"{name}-1.dist-info/{file}", text)
    return {f"{name}-1-py3-none-any.whl": data.getvalue()}


def tarball(name):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        about = f'{{"name": "{name}", "version": "1.0.0"}}'.encode()
        for file, text in (("package.json", about), ("index.js", b"")):
            (entry := tarfile.TarInfo(f"package/{file}")).size = len(text)
            archive.addfile(entry, io.BytesIO(text))
    return {f"{name}.tgz": data.getvalue()}


PROJECT = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.11"\n'
PYTHON = (
    wheel("one")
    | wheel("two")
    | {"pyproject.toml": f"{PROJECT}[tool.poetry]\npackage-mode = false"}
)
NODE = tarball("one") | tarball("two") | {"package.json": '{"name": "p", "version": "1.0.0"}'}
WHEEL, IMPORT, REQUIRE = "./{0}-1-py3-none-any.whl", "python -c 'import {0}'", "node -r {0} -e 0"
TOX = """[testenv]
skip_install = true
deps = ./{env_name}-1-py3-none-any.whl
commands = python -c 'import {env_name}'
"""
POM = "<modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>b</artifactId>"

# The project, and a command that adds or builds `one` or `two`.
TOOLS = {
    "pip": (
        PYTHON,
        f"[ -d .venv ] || python -m venv .venv; .venv/bin/pip install --no-index {WHEEL}",
    ),
    "uv": (PYTHON, f"uv add --offline {WHEEL} && uv run --offline {IMPORT}"),
    "poetry": (PYTHON, f"poetry add {WHEEL} && poetry run {IMPORT}"),
    "tox": (PYTHON | {"tox.ini": f"[tox]\nenv_list = one, two\n{TOX}"}, "tox -e {0}"),
    "npm": (NODE, f"npm install --offline ./{{0}}.tgz && {REQUIRE}"),
    "pnpm": (NODE, f"pnpm add --offline ./{{0}}.tgz && {REQUIRE}"),
    "yarn": (NODE, f"yarn add --offline file:./{{0}}.tgz && {REQUIRE}"),
    "go": ({"go.mod": "module p\n", "p.go": "package main\nfunc main() {}\n"}, "go build -o {0}"),
    "maven": ({"pom.xml": f"<project>{POM}<version>1</version></project>"}, "mvn -o -q validate"),
    "gradle": (
        {"build.gradle": "plugins { id 'java' }", "src/main/java/A.java": "class A {}"},
        "gradle --offline --no-daemon -q build",
    ),
}
CARGO = {
    "Cargo.toml": '[workspace]\nmembers = ["crates/a"]\nresolver = "2"\n',
    "crates/a/Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n',
    "crates/a/src/lib.rs": "",
}


@pytest.fixture(autouse=True)
def _equipped(user, model, program, monkeypatch):
    equip(user)
    user.become(monkeypatch)
    user.configure(agents={"local": model.agent()})


def lay_out(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    by_person("git init -q && git add . && git commit -qm First")


def by_person(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def by_sayso(user, model):
    async def by_sayso(command, questions=()):
        model.script = [call("shell", command=command)]
        async with live(user) as session:
            seen = await turn(session, answer=True)
        [result] = of(seen.events, ev.ToolFinished)
        assert result.status == "ok", result.output
        assert tuple(each.request.kind for each in seen.questions) == questions
        return result.output

    return by_sayso


@pytest.mark.parametrize("first", ["person", "sayso"])
@pytest.mark.parametrize("tool", TOOLS)
async def test_a_tool_works_for_both_in_either_order(by_sayso, tool, first):
    files, command = TOOLS[tool]
    lay_out(files)
    if first == "person":
        by_person(command.format("one"))
    await by_sayso(command.format("two"))
    if first == "sayso":
        by_person(command.format("one"))


@pytest.mark.parametrize("is_built", [True, False])
async def test_cargo_builds_in_a_member_of_a_workspace(by_sayso, user, monkeypatch, is_built):
    lay_out(CARGO)
    top, user.project = user.project, user.project / "crates/a"
    monkeypatch.chdir(user.project)
    if is_built:
        by_person("cargo check --offline; echo 'pub fn a() {}' > src/lib.rs")
    assert "Checking a" in await by_sayso("cargo check --offline")
    assert (top / "target/debug").is_dir()


async def test_pre_commit_puts_an_unstaged_file_back(by_sayso):
    hook = "{id: a, name: a, entry: grep -q staged, language: system, files: a.txt}"
    lay_out(
        {
            ".pre-commit-config.yaml": f"repos: [{{repo: local, hooks: [{hook}]}}]",
            "a.txt": "",
            "b.txt": "",
        }
    )
    by_person("pre-commit install; echo staged > a.txt; git add a.txt; echo unstaged > b.txt")
    assert "Passed" in await by_sayso("git commit -m Second", ("git",))
    assert by_person("git log -1 --format=%s; cat b.txt").split() == ["Second", "unstaged"]


async def test_vite_runs_beside_a_dotenv(by_sayso):
    lay_out({"index.html": "%VITE_WORD%", ".gitignore": ".env", ".env": "VITE_WORD=hello"})
    fetch = "curl -s --retry 20 --retry-connrefused --retry-delay 1 localhost:5173"
    output = await by_sayso(f"(timeout 6 vite | cat) | ({fetch}; cat)")
    assert ("hello" in output, "restart" in output) == (True, False)


async def test_a_command_reaches_postgresql_after_a_yes(by_sayso, tmp_path_factory):
    with Postgres(PROGRAMS, tmp_path_factory.mktemp("postgres")) as server:
        query = f"{PROGRAMS.resolve()}/psql '{server.dsn('postgres')}' -Atc 'SELECT 6 * 7'"
        assert (await by_sayso(query, ("port",))).strip() == "42"
