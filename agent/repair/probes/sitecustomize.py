"""The probe that records which lines each test runs, under pytest and unittest.

A check's own Python finds this file on `PYTHONPATH`, so it imports nothing of sayso's and suits old
versions. `job.json` lies beside it, and each process adds one line of JSON for each test to a file
of its own there. What it writes is `TracedTest` in `core.check.suspects`.

The tests that the first run's output names are traced in full, and pytest runs them first. The
others are only a contrast, so they are traced for as long as the time allows.

This word keeps pytest from warning that the module is imported already: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Callable, Generator  # noqa: UP035

_HERE = Path(__file__).parent
_JOB = json.loads((_HERE / "job.json").read_bytes())
_MAX_EVENTS = 20_000
"""For one function in one assertion of a named test. Other tests get a twentieth."""
_MAX_CALLS = 50_000
_MAX_DESCRIBED_CALLS = 300
_MAX_ITEMS = 8
_MAX_CHARS = 100
_SYSTEM = (f"{_HERE}/", sys.base_prefix + "/lib", "/usr/", "/etc/", "/proc/", "/sys/")
_OF_THE_TOOLS = re.compile(r"/((site|dist)-packages|__pycache__|\.pytest_cache|[^/]+\.egg-info)/")


@lru_cache(maxsize=None)  # noqa: UP033
def _place(filename: str) -> tuple[str, bool]:
    """A file's path in the workspace, or "" if it is not the project's, and if it is a test."""
    path = os.path.relpath(os.path.realpath(filename), _JOB["root"])
    if filename.startswith("<") or re.search(r"^\.\./|/(site|dist)-packages/", path):
        return "", False
    return path, re.search(_JOB["test_files"], path) is not None


@lru_cache(maxsize=None)  # noqa: UP033
def _assertions(filename: str) -> dict[int, int]:
    """For each line of a test file that is part of an assertion, the line where that starts."""
    import ast

    found: dict[int, int] = {}
    with suppress(OSError, SyntaxError, ValueError, KeyError):
        for node in ast.walk(ast.parse(Path(filename).read_bytes())):
            call = getattr(node.value, "func", None) if isinstance(node, ast.Expr) else None
            if isinstance(node, ast.Assert) or getattr(call, "attr", "").startswith("assert"):
                first, last = int(vars(node)["lineno"]), int(vars(node)["end_lineno"])
                found.update(dict.fromkeys(range(first, last + 1), first))
    return found


def _shown(value: Any, depth: int = 2) -> str:
    """A value, with none of the project's code run. No text is cut, lest a secret go unnoticed."""
    kind: Any = type(value)  # pyright: ignore[reportUnknownVariableType]
    if kind in (str, bytes) and len(value) > _MAX_CHARS:
        return f"<{kind.__name__} of {len(value)}>"
    if kind in (str, bytes, bool, float, type(None)) or (kind is int and value.bit_length() < 200):
        return repr(value)
    if kind not in (list, tuple, set, frozenset, dict):
        return f"<{kind.__name__}>"
    if depth and len(value) <= _MAX_ITEMS:
        items = [
            _shown(each, depth - 1)
            + (f": {_shown(value[each], depth - 1)}" if kind is dict else "")
            for each in [*value]
        ]
        opening, closing = "[]" if kind is list else "()" if kind is tuple else "{}"
        if len(text := opening + ", ".join(items) + closing) <= _MAX_CHARS:
            return text
    return f"<{kind.__name__} of {len(value)}>"


def _variables(frame: FrameType) -> list[str]:
    shown = ((name, _shown(value)) for name, value in [*frame.f_locals.items()])
    return [f"{name}={text}" for name, text in shown if not re.fullmatch(r"<\w+>", text)]


class _TestTracer:
    """One test's lines. A named test's are kept apart for the assertions that have held."""

    def __init__(self, name: str) -> None:
        self.name, self.failed = name, False
        self.is_named = _is_named(name)
        self._held: defaultdict[str, set[int]] = defaultdict(set)
        self._lines: defaultdict[str, set[int]] = defaultdict(set)
        self._values: dict[CodeType, dict[str, Any]] = {}
        self._events: Counter[CodeType] = Counter()
        self._calls, self._has_raised = 0, False
        self._limit = _MAX_EVENTS if self.is_named else _MAX_EVENTS // 20

    def on_call(self, frame: FrameType, _event: str, _arg: Any) -> Callable[..., Any] | None:
        self._calls += 1
        is_late = self._calls % 1_000 == 0 and _time_used() > 0.7
        if is_late or (self._calls > _MAX_CALLS and not self.is_named):
            return sys.settrace(None)
        path, is_test = _place(frame.f_code.co_filename)
        if is_test:
            return self._following_assertions(frame) if self.is_named else None
        if path and self._events[frame.f_code] < self._limit:
            return self._following_lines(frame, path)
        return None

    def _following_lines(self, frame: FrameType, path: str) -> Callable[..., Any]:
        code, raised = frame.f_code, ""
        is_described = self.is_named and self._events[code] < _MAX_DESCRIBED_CALLS
        given = _variables(frame) if is_described and not self._has_raised else None

        def follow(frame: FrameType, event: str, arg: Any) -> Any:
            nonlocal raised
            if event == "line":
                raised = ""
                self._lines[path].add(frame.f_lineno)
                self._events[code] += 1
                frame.f_trace_lines = self._events[code] < self._limit
            elif event == "exception":
                raised = f"raised {arg[0].__name__}"
            elif given is not None and code.co_name.isidentifier():
                end = raised or f"returned {_shown(arg)}"
                made = ", ".join(each for each in _variables(frame) if each not in given)
                text = f"{code.co_name}({', '.join(given)}) {end}{made and f', with {made}'}"
                self._values[code] = {"path": path, "first": code.co_firstlineno, "text": text}
            return follow

        return follow

    def _following_assertions(self, frame: FrameType) -> Callable[..., Any]:
        assertions, current = _assertions(frame.f_code.co_filename), None

        def follow(frame: FrameType, event: str, _arg: Any) -> Any:
            nonlocal current
            if event == "exception":
                self._has_raised |= current is not None
                return follow
            now = assertions.get(frame.f_lineno) if event == "line" else None
            if current and now != current and not self._has_raised:
                for path, lines in self._lines.items():
                    self._held[path] |= lines
                for each in (self._lines, self._values, self._events):
                    each.clear()
            current = now
            return follow

        return follow

    def write(self) -> None:
        traced: dict[str, Any] = {"test": self.name, "failed": self.failed}
        traced["lines"] = {path: sorted(lines) for path, lines in self._lines.items()}
        traced["earlier"] = {path: sorted(lines) for path, lines in self._held.items()}
        traced["values"] = [*self._values.values()] if self.failed else []
        traced["sources"] = sorted(_sources) if self.failed else []
        with (_HERE / f"{os.getpid()}.jsonl").open("a", encoding="ascii") as file:
            print(json.dumps(traced), file=file)


_running: list[_TestTracer] = []
_started = time.monotonic()
_sources: set[str] = set()


def _note_source(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook, which notes where the process gets data from."""
    if event in ("sqlite3.connect", "socket.connect", "subprocess.Popen"):
        _sources.add("/")
    elif event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_WRONLY:
        path = os.path.realpath(os.fsdecode(arguments[0]))
        name = os.path.relpath(path, _JOB["root"])
        is_inside = not name.startswith("../")
        is_data = not _OF_THE_TOOLS.search(path) and (is_inside or not path.startswith(_SYSTEM))
        if is_data and os.path.isfile(path):  # noqa: PTH113
            _sources.add(name if is_inside else "/")


def _is_named(test: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(test)}(?!\w)", _JOB["failure"]) is not None


def _time_used() -> float:
    return (time.monotonic() - _started) / _JOB["budget_s"]


@contextmanager
def _tracing(name: str) -> Generator[_TestTracer, None, None]:
    import threading

    tracer, earlier = _TestTracer(name), sys.gettrace()
    _running.append(tracer)
    threading.settrace(tracer.on_call)
    sys.settrace(tracer.on_call)
    try:
        yield tracer
    finally:
        sys.settrace(earlier)
        threading.settrace(None)
        _running.pop()


def _trace_unittest() -> None:
    import unittest

    run = unittest.TestCase.run

    def traced_run(case: Any, result: Any = None) -> Any:
        name = case.id().rpartition(".")[2]
        # Past a third of the time, the rest is needed to reach the tests that fail.
        if (
            _running
            or not hasattr(result, "errors")
            or (_time_used() > 0.3 and not _is_named(name))
        ):
            return run(case, result)
        before = len(result.errors) + len(result.failures)
        with _tracing(name) as tracer:
            outcome = run(case, result)
        tracer.failed = len(result.errors) + len(result.failures) > before
        tracer.write()
        return outcome

    unittest.TestCase.run = traced_run  # pyright: ignore[reportAttributeAccessIssue]


class _PytestPlugin:
    def __init__(self) -> None:
        self._tracer: _TestTracer | None = None
        self._has_failed = False

    def pytest_collection_finish(self, session: Any) -> None:
        """Run the tests nearest to the named ones first, as their lines are most alike.

        The next-door tests go ahead of the named, or all that runs only once would look suspect.
        """
        items = session.items
        named = [n for n, item in enumerate(items) if _is_named(item.name)][:50]
        distances = (min((abs(n - at) for at in named), default=0) for n in range(len(items)))
        items.sort(key=dict(zip(items, (each or 1.5 for each in distances))).get)  # noqa: B905

    def pytest_runtest_call(self, item: Any) -> Generator[None, None, None]:
        self._has_failed = False
        with _tracing(item.name) as self._tracer:
            yield
        if _time_used() > 0.7:
            item.session.shouldstop = "The time for tracing is up."

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._has_failed |= report.failed  # A subtest has a report of its own.
        if report.when == "teardown" and self._tracer:
            self._tracer.failed = self._has_failed
            self._tracer.write()
            self._tracer = None


def pytest_configure(config: Any) -> None:
    config.option.maxfail, config.option.tbstyle = 0, "no"
    sys.modules["pytest"].hookimpl(hookwrapper=True)(_PytestPlugin.pytest_runtest_call)
    config.pluginmanager.register(_PytestPlugin())


def _start() -> None:
    plugins = os.environ.get("PYTEST_PLUGINS", "").split(",")
    os.environ["PYTEST_PLUGINS"] = ",".join(filter(None, dict.fromkeys([*plugins, __name__])))
    _trace_unittest()
    sys.addaudithook(_note_source)
    # This file hides any other of its name, such as Debian's.
    others = [folder for folder in sys.path if Path(folder) != _HERE]
    if (spec := PathFinder.find_spec(__name__, others)) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


_start()
