"""Run each task by each contender, on one server, and keep what was said."""

import json
import time
from argparse import ArgumentParser
from contextlib import nullcontext
from itertools import product
from pathlib import Path

from ..harness import CACHE, report
from . import contest, everyday, folder, real, scores
from .server import Server, serving

TASKS = {
    "folder": lambda options: folder.tasks(options.tasks.resolve()),
    "everyday": lambda _: everyday.tasks(),
}
SETS = (*TASKS, "real")

parser = ArgumentParser(prog="python -m benchmarks.fixes", description=__doc__)
source = parser.add_mutually_exclusive_group(required=True)
source.add_argument("--model", type=Path, help="a GGUF file to serve")
source.add_argument("--url", help="a llama.cpp server that already runs, with its metrics on")
parser.add_argument("--tasks", type=Path, help=folder.__doc__)
parser.add_argument("--sets", nargs="+", choices=SETS, help="by default, all that there are")
parser.add_argument("--repos", nargs="+", type=Path, help=real.__doc__)
parser.add_argument("--count", type=int, default=7, help="the real bugs to mine from each")
parser.add_argument("--limit", type=float, default=240, help="the seconds that a task may take")
parser.add_argument("--names", nargs="+", help="only these tasks, of `folder` and `everyday`")
parser.add_argument(
    "--contenders", nargs="+", choices=contest.CONTENDERS, default=["sayso", "script"]
)


def choose_sets(options):
    given = {"folder": options.tasks, "everyday": True, "real": options.repos}
    names = options.sets or [name for name in SETS if given[name]]
    if "folder" in names and not (options.tasks and options.tasks.is_dir()):
        parser.error("The set `folder` needs a folder of tasks. Name one with TASKS.")
    if "real" in names and not options.repos:
        parser.error("The set `real` needs checkouts to mine. Name them with REPOS.")
    return names


def choose_tasks(options, names):
    sets = {name: TASKS[name](options) for name in names if name in TASKS}
    known = [task.name for tasks in sets.values() for task in tasks]
    wanted = set(options.names or known)
    if unknown := wanted.difference(known):
        parser.error(f"There is no task {min(unknown)}. They are {', '.join(known)}.")
    return {name: [task for task in tasks if task.name in wanted] for name, tasks in sets.items()}


def results_of(name, tasks, options, server, logs):
    if name == "real":
        for repo in map(Path.resolve, options.repos):
            yield from real.results(repo, server, logs / repo.name, options.count, options.limit)
        return
    for task, contender in product(tasks[name], options.contenders):
        if contest.can_enter(contender, task):
            own_logs = logs / task.name / contender
            yield contest.run(name, task, contender, server, own_logs, options.limit)


def keep(results, logs):
    kept = []
    for result in results:
        kept.append(result)
        scores.show(result)
        with (logs / "results.jsonl").open("a") as file:
            print(json.dumps(result._asdict()), file=file)
    scores.show_totals(kept)


def main(options):
    names = choose_sets(options)
    tasks = choose_tasks(options, names)
    logs = CACHE.resolve() / "fixes" / time.strftime("%Y%m%d-%H%M%S")
    logs.mkdir(parents=True)
    (logs / "options.json").write_text(json.dumps(vars(options), default=str))
    report("logs", logs)
    log = logs / "server.log"
    with (
        serving(options.model, log) if options.model else nullcontext(Server(options.url)) as server
    ):
        for name in names:
            print(f"\n## {name}", flush=True)
            keep(results_of(name, tasks, options, server, logs / name), logs)


main(parser.parse_args())
