"""Run each task by each contender, on one server, and keep what was said."""

import json
import time
from argparse import ArgumentParser
from contextlib import nullcontext
from pathlib import Path

from ..harness import CACHE, report
from . import everyday, folder, library, scores, trial
from .server import Server, serving

SETS = {
    "folder": lambda options: folder.tasks(options.tasks.resolve()),
    "library": lambda options: library.tasks(options.seed),
    "everyday": lambda _: everyday.tasks(),
}

parser = ArgumentParser(prog="python -m benchmarks.fixes", description=__doc__)
source = parser.add_mutually_exclusive_group(required=True)
source.add_argument("--model", type=Path, help="a GGUF file to serve")
source.add_argument("--url", help="a llama.cpp server that already runs, with its metrics on")
parser.add_argument("--tasks", type=Path, help=folder.__doc__)
parser.add_argument("--sets", nargs="+", choices=SETS, help="by default, all that there are")
parser.add_argument("--seed", type=int, default=1, help="picks the library faults")
parser.add_argument("--limit", type=float, default=240, help="the seconds that a task may take")
parser.add_argument("--names", nargs="+", help="only these tasks")
parser.add_argument(
    "--contenders", nargs="+", choices=trial.CONTENDERS, default=["sayso", "script"]
)


def choose_tasks(options):
    names = options.sets or [name for name in SETS if name != "folder" or options.tasks]
    if "folder" in names and not (options.tasks and options.tasks.is_dir()):
        parser.error("The set `folder` needs a folder of tasks. Name one with TASKS.")
    sets = {name: SETS[name](options) for name in names}
    known = [task.name for tasks in sets.values() for task in tasks]
    wanted = set(options.names or known)
    if unknown := wanted.difference(known):
        parser.error(f"There is no task {min(unknown)}. They are {', '.join(known)}.")
    return {name: [task for task in tasks if task.name in wanted] for name, tasks in sets.items()}


def run_set(name, entries, server, logs, limit_s):
    print(f"\n## {name}", flush=True)
    results = []
    for task, contender in entries:
        result = trial.run(
            name, task, contender, server, logs / name / task.name / contender, limit_s
        )
        results.append(result)
        scores.show(result)
        with (logs / "results.jsonl").open("a") as file:
            print(json.dumps(result._asdict()), file=file)
    scores.show_totals(results)


def main(options):
    sets = choose_tasks(options)
    logs = CACHE.resolve() / "fixes" / time.strftime("%Y%m%d-%H%M%S")
    logs.mkdir(parents=True)
    (logs / "options.json").write_text(json.dumps(vars(options), default=str))
    report("logs", logs)
    log = logs / "server.log"
    with (
        serving(options.model, log) if options.model else nullcontext(Server(options.url)) as server
    ):
        for name, tasks in sets.items():
            entries = [(t, c) for t in tasks for c in options.contenders if trial.can_enter(c, t)]
            if entries:
                run_set(name, entries, server, logs, options.limit)


main(parser.parse_args())
