// Per-test line coverage for Node's test runners, loaded into a check by NODE_OPTIONS=--require.
//
// SAYSO_PROBE names a folder that holds job.json, with the workspace's `root` and the `failure`
// that the check printed. Each finished test adds a line to a .jsonl file in that folder:
//
//   {"test": "adds", "failed": false, "lines": {"src/a.js": [3, 4, 7]}}
//
// V8 counts the blocks that run, and reading the counts resets them, so a reading on each side of
// a test gives that test's blocks. The debugger never pauses: it is on only to give the text that
// V8 ran, with its source map, whichever tool transformed it.
//
// A reading walks every loaded function, which takes longer than most tests do. So the tests that
// the failure names are always measured, and the others only while there is time for them.
//
// Only Mocha lets hooks be added from outside without replacing the project's own. The other
// runners are watched through one internal each, and if that changes, nothing is written.

"use strict";

// Taken now, because tests replace file functions and clocks with fakes.
const { appendFileSync, readFileSync, realpathSync } = require("node:fs");
const now = process.hrtime.bigint;
const Module = require("node:module");
const path = require("node:path");
const { fileURLToPath, pathToFileURL } = require("node:url");

const FOLDER = process.env.SAYSO_PROBE;
const ALWAYS_MEASURED = 20; // The first tests of each process, so that a small suite is complete.
const TIME_SHARE = 0.3; // Of a process's time, what readings may take before tests are left out.

const PASS_REPORT = /^\W*(?:[✓✔√]|ok \d|Subtest:).*/gm;
const BLOCK_COMMENT = /^[ \t]*\/\*[^]*?\*\//gm;
const NO_CODE = /^[\s{}()[\];,]*(?:\/\/.*)?$/;
const WORD = /[\w$]+|=>/g;
const JEST_WRAPPER = /^\(\{"Object\.<anonymous>":function\(.*?\)\{/;

/** `action`, but giving undefined where it would throw: no fault here may reach the program. */
const quietly = (action) => (...args) => {
  try {
    return action(...args);
  } catch {}
};

const read = (file) => readFileSync(file, "utf8");
const toURL = (name) => (path.isAbsolute(name) ? pathToFileURL(name) : name);

// From offsets in a script to lines in the workspace

/** The name under `root` of the file at `url`, if it is the project's own. */
const ownName = quietly((root, url) => {
  const parts = path.relative(root, fileURLToPath(url)).split(path.sep);
  if (parts[0] !== ".." && !parts.includes("node_modules")) return parts.join("/");
});

/** A project file's name and lines, with block comments blanked. */
const ownFile = quietly((root, url) => {
  const name = ownName(root, url);
  const text = read(path.join(root, name));
  const code = text.replace(BLOCK_COMMENT, (comment) => comment.replace(/.+/g, ""));
  return { name, lines: text.split("\n"), code: code.split("\n") };
});

/** A function from a row and column of a transformed script to the file and row they came from. */
const mappedOrigin = quietly((root, { url, sourceMapURL, startColumn }, source) => {
  const inline = /^data:.*?base64,/.exec(sourceMapURL);
  const base = inline ? url : new URL(sourceMapURL, url);
  const payload = JSON.parse(
    inline ? Buffer.from(sourceMapURL.slice(inline[0].length), "base64") : read(base),
  );
  const map = new Module.SourceMap(payload);
  const locate = (name) => new URL(toURL(path.join(payload.sourceRoot ?? "", name)), base);
  const files = new Map(
    payload.sources.map((name) => [name, ownFile(root, URL.canParse(name) ? name : locate(name))]),
  );
  // Runners put a function's head in front of the first row, and the map knows nothing of it.
  const head = JEST_WRAPPER.exec(source)?.[0].length ?? -startColumn;
  return (row, column) => {
    const entry = map.findEntry(row, row === 0 ? column - head : column);
    return entry.generatedLine === row ? [files.get(entry.originalSource), entry.originalLine] : [];
  };
});

/** The same for a script with no map, whose rows count only where they are still the file's. */
function plainOrigin(root, { url }, rows) {
  const file = ownFile(root, url);
  // Node blanks out TypeScript's types, which keeps the length.
  const kept = file?.lines.map((line, row) => rows[row]?.length === line.length || rows[row]?.includes(line));
  return (row) => (kept?.[row] ? [file, row] : []);
}

/** For each word of a script that came from the project's code: its offset, file and line. */
function placeWords(root, script, source) {
  const rows = source.split("\n");
  const origin = mappedOrigin(root, script, source) ?? plainOrigin(root, script, rows);
  const words = [];
  let start = 0;
  rows.forEach((text, row) => {
    for (const { index } of text.startsWith("//") ? [] : text.matchAll(WORD)) {
      const [file, at] = origin(row, index);
      if (file && !NO_CODE.test(file.code[at] ?? "")) words.push([start + index, file.name, at + 1]);
    }
    start += text.length + 1;
  });
  return words;
}

// Measuring tests

class Recorder {
  scripts = new Map(); // The project's scripts, by V8's id.
  words = new Map(); // By URL and text, since Jest loads a file anew for each test file.
  running = new Map(); // For each test being measured, its lines so far by file.
  measured = 0;
  spent = 0;
  born = now();

  constructor(onScript = () => {}) {
    const job = JSON.parse(read(path.join(FOLDER, "job.json")));
    this.root = realpathSync(job.root);
    this.failure = require("node:util").stripVTControlCharacters(job.failure).replace(PASS_REPORT, "");
    this.output = path.join(FOLDER, `node-${process.pid}-${this.born}.jsonl`);
    this.session = new (require("node:inspector").Session)();
    this.session.connect();
    this.session.on("Debugger.scriptParsed", quietly(({ params }) => {
      const url = toURL(params.url);
      if (ownName(this.root, url)) this.scripts.set(params.scriptId, { ...params, url });
      onScript();
    }));
    this.ask("Debugger.enable");
    this.ask("Debugger.setSkipAllPauses", { skip: true });
    this.ask("Profiler.enable");
    this.ask("Profiler.startPreciseCoverage", { callCount: true, detailed: true });
  }

  /** The inspector's answer, which comes at once on the same thread. */
  ask(method, params) {
    let answer;
    this.session.post(method, params, (_, result) => (answer = result));
    return answer;
  }

  /** The words of a script that lie in a block which ran. */
  wordsRun(script, functions) {
    if (!script.words) {
      const source = this.ask("Debugger.getScriptSource", { scriptId: script.scriptId }).scriptSource;
      const key = script.url + source;
      if (!this.words.has(key)) this.words.set(key, placeWords(this.root, script, source));
      Object.assign(script, { words: this.words.get(key), size: source.length });
    }
    // V8 lists outer ranges first, so the innermost has the last word.
    const ran = new Uint8Array(script.size);
    for (const range of functions.flatMap(({ ranges }) => ranges)) {
      ran.fill(range.count > 0, range.startOffset, range.endOffset);
    }
    return script.words.filter(([offset]) => ran[offset]);
  }

  /** Credit what ran since the last reading to every running test: they can nest and overlap. */
  takeReading() {
    const start = now();
    const { result } = this.ask("Profiler.takePreciseCoverage");
    for (const { scriptId, functions } of result) {
      if (!this.scripts.has(scriptId)) continue;
      for (const lines of this.running.values()) {
        for (const [, name, line] of this.wordsRun(this.scripts.get(scriptId), functions)) {
          (lines[name] ??= new Set()).add(line);
        }
      }
    }
    this.spent += Number(now() - start);
  }

  begin = quietly((test, title) => {
    const hasTime = this.spent < TIME_SHARE * Number(now() - this.born);
    if (this.measured < ALWAYS_MEASURED || hasTime || this.failure.includes(title)) {
      this.takeReading();
      this.running.set(test, {});
      this.measured += 1;
    }
  });

  /** Write a test's line, unless `state` is neither "passed" nor "failed". */
  end = quietly((test, title, state) => {
    // A failure that was not foreseen gets all that ran since the last reading, its own included.
    if (state === "failed" && !this.running.has(test)) this.running.set(test, {});
    if (this.running.has(test) && (state === "passed" || state === "failed")) {
      this.takeReading();
      const sorted = (_, value) => (value instanceof Set ? [...value].sort((a, b) => a - b) : value);
      const record = { test: title, failed: state === "failed", lines: this.running.get(test) };
      appendFileSync(this.output, JSON.stringify(record, sorted) + "\n");
    }
    this.running.delete(test);
  });
}

// The runners

/** Call `observe` with the receiver and arguments before each call of `owner[name]`. */
function before(owner, name, observe) {
  const original = owner[name];
  owner[name] = function (...args) {
    quietly(observe)(this, ...args);
    return original.apply(this, args);
  };
}

/** node:test's own hooks would print a report in a process with no tests, so its class is used. */
function watchNodeTest() {
  const recorder = new Recorder();
  const watch = (Test) => {
    const isTest = (test) => test.constructor === Test && test.parent;
    before(Test.prototype, "run", (test) => isTest(test) && recorder.begin(test, test.name));
    before(Test.prototype, "postRun", (test) => {
      if (!isTest(test)) return;
      const state = test.skipped || test.isTodo ? "skipped" : test.passed ? "passed" : "failed";
      recorder.end(test, test.name, state);
    });
  };
  const init = quietly((_id, type, _trigger, resource) => {
    if (type !== "Test") return;
    hook.disable();
    watch(resource.constructor);
  });
  const hook = require("node:async_hooks").createHook({ init }).enable();
}

/** Jest hands each test file's environment to jest-circus, which tells it of every test. */
function watchJest() {
  let recorder;
  const listen = quietly((environment) => {
    recorder ??= new Recorder();
    environment.handleTestEvent ??= () => {};
    before(environment, "handleTestEvent", (_, { name, test }) => {
      if (name === "test_start") recorder.begin(test, test.name);
      if (name === "test_skip" || name === "test_todo") recorder.end(test, test.name, "skipped");
      if (name === "test_done") recorder.end(test, test.name, test.errors.length ? "failed" : "passed");
    });
  });
  const load = Module.prototype.load;
  Module.prototype.load = function (file) {
    load.call(this, file);
    const run = /jest-circus[\\/](build[\\/])?runner\.js$/.test(file) && (this.exports.default ?? this.exports);
    if (typeof run === "function") this.exports = (...args) => (listen(args[2]), run(...args));
  };
}

/** A Vitest worker keeps its current task in a global, which is there before any test loads. */
function watchVitest() {
  const watched = new WeakSet();
  const begun = new Set();
  const states = { pass: "passed", fail: "failed", skip: "skipped" };
  const recorder = new Recorder(() => {
    const worker = globalThis.__vitest_worker__;
    if (!worker || watched.has(worker)) return;
    watched.add(worker);
    let current = worker.current;
    const set = quietly((task) => {
      current = task;
      for (const test of begun) {
        const state = states[test.result?.state];
        if (state && begun.delete(test)) recorder.end(test, test.name, state);
      }
      if (task?.type !== "test" || task.mode !== "run") return;
      begun.add(task);
      recorder.begin(task, task.name);
    });
    Object.defineProperty(worker, "current", { get: () => current, set, configurable: true });
    // Since version 5, modules carry their source maps only when a debugger is expected.
    worker.config.inspector.openInMainProcess = true;
  });
}

/** Mocha adds the root hooks of each file that it is told to require, this one included. */
function watchMocha() {
  const recorder = new Recorder();
  const option = `--require=${__filename}`;
  process.argv.splice(2, 0, option);
  exports.mochaHooks = () => {
    process.argv = process.argv.filter((argument) => argument !== option);
    return {
      beforeEach() {
        recorder.begin(this.currentTest, this.currentTest.title);
      },
      afterEach() {
        const test = this.currentTest;
        recorder.end(test, test.title, test.state);
      },
    };
  };
}

function watch() {
  const entry = quietly(realpathSync)(process.argv[1]) ?? "";
  const isWorker = process.send || !require("node:worker_threads").isMainThread;
  if (process.env.VITEST && isWorker) watchVitest();
  else if (/node_modules[\\/]mocha[\\/]/.test(entry)) watchMocha();
  else if (!process.execArgv.includes("--test") && /["']node:test["']/.test(quietly(read)(entry))) watchNodeTest();
  else watchJest();
}

if (FOLDER) quietly(watch)();
