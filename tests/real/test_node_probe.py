"""The Node probe under the real test runners, on projects of a few lines."""

import json
import shutil
import subprocess
from importlib.resources import files

import pytest

pytestmark = pytest.mark.real

SOURCE = """\
function sign(n) {
  // A comment is not code.
  if (n < 0) {
    return "minus";
  }

  /* Nor is
     this. */
  return "plus";
}
function unused() {
  return 0;
}
"""
# The transform drops the first three lines, so only a source map gives the right numbers.
TYPED = "interface Unused {\n  n: number;\n}\n" + SOURCE.replace("(n)", "(n: number): string")

TESTS = """
describe("sign", () => {
  it("passes", () => { if (sign(1) !== "plus") throw new Error("wrong"); });
  it.skip("is skipped", () => { sign(1); });
  it("fails", async () => { await null; if (sign(-1) !== "plus") throw new Error("wrong"); });
});
"""
REQUIRE = 'const { sign } = require("../src/a.js");'
IMPORT = 'import { sign } from "../src/a";'
NODE = 'const { describe, it } = require("node:test");'

COMMON = {"src/a.js": SOURCE + "exports.sign = sign;", "test/a.test.js": REQUIRE + TESTS}
NODE_COMMON = COMMON | {"test/a.test.js": NODE + REQUIRE + TESTS}
NODE_TYPED = {
    "package.json": '{"type": "module"}',
    "src/a.ts": TYPED + "export { sign };",
    "test/a.test.ts": 'import { describe, it } from "node:test";'
    + IMPORT.replace("/a", "/a.ts")
    + TESTS,
}
TYPESCRIPT = {"src/a.ts": TYPED + "export { sign };", "test/a.test.ts": IMPORT + TESTS}
TS_JEST = TYPESCRIPT | {
    "jest.config.json": '{"preset": "ts-jest"}',
    "tsconfig.json": '{"compilerOptions": {"isolatedModules": true, "esModuleInterop": true}}',
}

# The runner, the check and the project.
CASES = {
    "node": ("node", "node --test", NODE_COMMON),
    "node-file": ("node", "node test/a.test.js", NODE_COMMON),
    "node-typescript": ("node", "node --test", NODE_TYPED),
    "npm": (
        "node",
        "npm test",
        NODE_COMMON | {"package.json": '{"scripts": {"test": "node --test"}}'},
    ),
    "jest": ("jest", "npx jest", COMMON),
    # A memory limit makes Jest use its workers even for one file.
    "jest-workers": ("jest", "jest --maxWorkers=2 --workerIdleMemoryLimit=1GB", COMMON),
    "ts-jest": ("jest", "jest", TS_JEST),
    "vitest-forks": ("vitest", "vitest run --globals --no-cache --pool=forks", TYPESCRIPT),
    "vitest-threads": ("vitest", "vitest run --globals --no-cache --pool=threads", TYPESCRIPT),
    "mocha": ("mocha", "mocha --check-leaks", COMMON),
    "mocha-parallel": ("mocha", "mocha --parallel --jobs=2", COMMON),
}


class Project:
    """A workspace with one runner installed, and a copy of the probe beside it."""

    def __init__(self, folder, node, runner, texts):
        self.root, self.probe = folder / "my project", folder / "probe"
        for name, text in ({"package.json": "{}"} | texts).items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        if (runner / "node_modules").exists():
            (self.root / "node_modules").symlink_to(runner / "node_modules")
        shutil.copytree(str(files("sayso.agent.repair") / "probes"), self.probe)
        self.env = {
            "PATH": f"{node}/bin:{runner}/bin:/usr/bin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "npm_config_update_notifier": "false",
        }

    def run(self, check, **env):
        argv = ["sh", "-c", f"{check} 2>&1"]
        return subprocess.run(
            argv, cwd=self.root, env=self.env | env, capture_output=True, text=True, timeout=120
        )

    def run_probed(self, check, failure=""):
        job = {"root": str(self.root), "failure": failure, "budget_s": 120}
        (self.probe / "job.json").write_text(json.dumps(job))
        options = f"--require {self.probe}/probe.cjs"
        return self.run(check, SAYSO_PROBE=str(self.probe), NODE_OPTIONS=options)

    def records(self):
        lines = [line for f in self.probe.glob("*.jsonl") for line in f.read_text().splitlines()]
        return [json.loads(line) for line in lines]

    def lines_in(self, name):
        return [(r["test"], r["failed"], r["lines"].get(name)) for r in self.records()]


@pytest.fixture
def project(program, tmp_path):
    return lambda runner, texts: Project(tmp_path, program("node"), program(runner), texts)


@pytest.mark.parametrize(("runner", "check", "texts"), CASES.values(), ids=CASES)
def test_each_test_gets_its_own_lines(project, runner, check, texts):
    made = project(runner, texts)
    before = set(made.root.rglob("*"))
    plain = made.run(check)
    probed = made.run_probed(check, plain.stdout)

    source, shift = ("src/a.ts", 3) if "src/a.ts" in texts else ("src/a.js", 0)
    getter = [1] if runner == "vitest" else []  # It puts one for each export on the first line.
    assert made.lines_in(source) == [
        ("passes", False, [*getter, *(line + shift for line in (1, 3, 9))]),
        ("fails", True, [*getter, *(line + shift for line in (1, 3, 4))]),
    ], probed.stdout
    assert {name for record in made.records() for name in record["lines"]} <= set(texts)
    assert probed.returncode == plain.returncode == 1
    assert set(made.root.rglob("*")) == before
