"""Whether a consult shows the fault of a real bug, and whether right advice ends in a fix.

No model takes part. The local agent is a mock that gives up at once. The adviser is scripted: it
answers with the real fix, as a unified diff, if and only if the consult holds a line that the fix
changed. So the figures are sayso's own share, and an upper bound for any real adviser.
"""

import json
import os
import re
import subprocess
import sys
import time
from argparse import ArgumentParser
from datetime import datetime
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import anyio
import msgspec

import sayso
from sayso import events as ev
from sayso.config import find_home
from sayso.core.check.verdict import is_test_file
from sayso.tools.trial.candidates import Fix
from sayso.tools.trial.copies import laid_out
from sayso.tools.trial.history import ProjectHistory
from sayso.tools.trial.mining import BugMiner, PastBug
from sayso.tools.trial.runs import PROMPT
from support.model import FakeModel, call
from support.user import User

from .fixes.jail import PATH
from .harness import CACHE, judge, report

_MINED = CACHE.resolve() / "consult"
_CHECK_S = 60
_TRIVIAL = re.compile(
    r"(#|//|/?\*).*|(\W|\b(else|try|finally|pass|break|continue|return|None|True|False|self)\b)*"
)

parser = ArgumentParser(prog="python -m benchmarks.consult", description=__doc__)
parser.add_argument("repos", nargs="*", type=Path, help="checkouts to mine, as `sayso trial` does")
parser.add_argument("--count", type=int, default=7, help="the bugs to mine from each")
parser.add_argument("--again", action="store_true", help="mine anew, in place of the cached list")
parser.add_argument(
    "--bugs", type=Path, help="a JSONL file of bugs: repo (owner/name), fix, source, tests, check"
)
parser.add_argument(
    "--clones", default="https://github.com/{owner}/{name}", help="where to clone those from"
)
parser.add_argument("--first", type=int, help="run only this many. 0 only mines")
parser.add_argument("--only", nargs="+", help="run only these commits, by prefix")
parser.add_argument(
    "--files", action="store_true", help="measure the files that a handoff proposes instead"
)
parser.add_argument("--texts", type=Path, help="a folder to keep each consult and its outcome in")


class Measured(NamedTuple):
    size: int
    holds: bool
    verified: bool
    check_s: float
    gap_s: float
    """The traced run, and all else between the first check and the first request to a model."""


class Proposal(NamedTuple):
    holds: bool
    share: float
    """The proposed files' part of the bytes that the whole view has."""


def faulty_lines(patch):
    """The lines that a fix removed or changed, and where it only inserts, those on either side."""
    found = set()
    for hunk in re.split(r"(?m)^@@.*\n", re.sub(r"(?ms)^diff .*?(?=^@@)", "", patch)):
        lines = [line for line in hunk.split("\n") if line.startswith((" ", "+", "-"))]
        runs = [[*run] for _, run in groupby(lines, lambda line: line[0] == " ")]
        for before, run, after in zip([[], *runs], runs, [*runs[1:], []], strict=False):
            if removed := _telling(run, "-"):
                found.update(removed)
            elif _telling(run, "+"):
                found.update(_telling(before, " ")[-1:], _telling(after, " ")[:1])
    return found


def _telling(lines, sign):
    texts = (line[1:].strip() for line in lines if line[0] == sign)
    return [text for text in texts if not _TRIVIAL.fullmatch(text)]


def holds_any(text, lines):
    return any(re.search(rf"(?<!\w){re.escape(line)}(?!\w)", text) for line in lines)


async def mined(repo, count, again):
    history = ProjectHistory(repo)
    key = sha256(f"{history.root} {history.commits()[:1]}".encode()).hexdigest()[:12]
    cached = _MINED / f"{history.root.name}-{count}-{key}.json"
    if again or not cached.exists():
        miner = BugMiner(find_home(), history, None, _CHECK_S)
        await miner.search(count)
        report(f"{history.root.name}, left out", dict(miner.dropped))
        cached.write_bytes(msgspec.json.encode(miner.bugs))
    bugs = msgspec.json.decode(cached.read_bytes(), type=list[PastBug])
    report(f"{history.root.name}, bugs", len(bugs))
    return [(history, bug, bug.check) for bug in bugs]


def listed(file, clones):
    for row in map(json.loads, filter(str.strip, file.read_text().splitlines())):
        owner, name = row["repo"].split("/")
        if not (folder := _MINED / "clones" / owner / name).exists():
            source = clones.format(owner=owner, name=name)
            subprocess.run(["git", "clone", "--quiet", source, folder], check=True)
        history = ProjectHistory(folder)
        [changes] = history.changes([row["fix"]])
        tests = dict.fromkeys([*row["tests"], *filter(is_test_file, changes.statuses)])
        yield history, Fix(row["fix"], (row["source"],), tuple(tests)), row["check"]


async def measure(user, history, fix, check, texts):
    patch, asked_at, consults = history.patch(fix.commit, fix.sources), [], []
    wanted = faulty_lines(patch)

    def give_up(_body):
        asked_at.append(time.time())
        return call("escalate", reason="I cannot fix this.")

    def advise(body):
        asked_at.append(time.time())
        consults.append(text := "\n".join(message["content"] for message in body["messages"]))
        return f"```diff\n{patch}```" if holds_any(text, wanted) else "I cannot tell from this."

    with FakeModel(*[give_up] * 100) as local, FakeModel(*[advise] * 100) as adviser:
        user.configure(
            agents={"local": local.agent(), "adviser": adviser.agent(egress="cloud")},
            rules=[{"task": "code-implement", "consult": "adviser", "tries": 1}],
            python={"may_approve_egress": True},
            check_timeout_s=_CHECK_S,
        )
        async with laid_out(find_home(), history, fix) as copy, sayso.open(copy) as session:
            records = session.events()
            result = await session.run(
                PROMPT, check=check, on_question=lambda asked: asked.request.agent == "adviser"
            )
        size = sum(len(request.body) for request in adviser.posts)
    logged = [each async for each in records]
    checks = [each for each in logged if isinstance(each.event, ev.CheckFinished)]
    name = f"{history.root.name}-{fix.commit[:8]}"
    assert checks, f"{name}: {result.message}"
    assert not checks[0].event.passed, f"The check of {name} passes without the fix."
    if texts:
        (texts / f"{name}.txt").write_text("\n\n=====\n".join([*consults, patch, result.message]))
    gap_s = min(asked_at, default=time.time()) - datetime.fromisoformat(checks[0].at).timestamp()
    gap_s += sum(r.event.took_ms for r in logged if isinstance(r.event, ev.FaultTraced)) / 1000
    holds = any(holds_any(text, wanted) for text in consults)
    row = Measured(size, holds, bool(result.verified), checks[0].event.took_ms / 1000, gap_s)
    report(
        name,
        f"{size:,} B, {'holds' if holds else 'LACKS'} a faulty line,"
        f" {'verified' if row.verified else 'NOT verified'};"
        f" first check {row.check_s:.1f} s, then {gap_s:.1f} s to the first request",
    )
    return row


async def measure_proposal(user, history, fix, check):
    """The files that the handoff question proposes, after a local agent that touched nothing."""
    asked = []
    with FakeModel(*[call("escalate", reason="I cannot fix this.")] * 100) as local:
        user.configure(
            agents={"local": local.agent(), "far": local.agent(egress="cloud")},
            rules=[{"task": "code-implement", "fallback": "far", "tries": 1}],
            check_timeout_s=_CHECK_S,
        )
        async with laid_out(find_home(), history, fix) as copy, sayso.open(copy) as session:
            await session.run(PROMPT, check=check, on_question=asked.append)
            [handoff] = [each for each in asked if each.request.leg]
            files = [path for offer in handoff.offers for path in offer.only]
            size = sum((copy / path).stat().st_size for path in files)
    row = Proposal(set(fix.sources) <= set(files), size / handoff.request.view.size)
    report(
        f"{history.root.name}-{fix.commit[:8]}",
        f"{row.share:.1%} of the bytes, {'with' if row.holds else 'WITHOUT'} the fix's: {files}",
    )
    return row


def show_proposals(rows):
    held = sum(row.holds for row in rows)
    judge(f"{held} of {len(rows)} hold the files of the fix", held / len(rows), at_least=0.9)
    judge("the median share of the bytes", median(row.share for row in rows), at_most=0.1)


def show_totals(rows):
    sizes, holds, verified, check_s, gap_s = zip(*rows, strict=True)
    report("consult", f"median {median(sizes):,.0f} B, at most {max(sizes):,} B")
    report("first check", f"median {median(check_s):.1f} s, at most {max(check_s):.1f} s")
    report(
        "from it to the first request", f"median {median(gap_s):.1f} s, at most {max(gap_s):.1f} s"
    )
    in_time = sum(row.gap_s <= max(2, 2 * row.check_s) for row in rows)
    judge("found within twice the check's time, or 2 s", in_time / len(rows), at_least=1)
    judge("the largest consult, kB", max(sizes) / 1000, at_most=6)
    for label, marks, target in (
        ("hold a faulty line", holds, 0.8),
        ("verified, with a scripted adviser", verified, 0.75),
    ):
        judge(f"{sum(marks)} of {len(rows)} {label}", sum(marks) / len(rows), at_least=target)


async def main(options, user, bugs):
    for repo in options.repos:
        bugs += await mined(repo, options.count, options.again)
    report("bugs in all", len(bugs))
    chosen = [bug for bug in bugs if bug[1].commit.startswith(tuple(options.only or [""]))]
    if not (chosen := chosen[: options.first]):
        return
    if options.files:
        show_proposals([await measure_proposal(user, *bug) for bug in chosen])
    else:
        show_totals([await measure(user, *bug, options.texts) for bug in chosen])


if __name__ == "__main__":
    options = parser.parse_args()
    if not (options.repos or options.bugs):
        parser.error("Name checkouts to mine (REPOS), or a file of bugs (BUGS).")
    for needed in filter(None, (_MINED, options.texts)):
        needed.mkdir(parents=True, exist_ok=True)
    try:
        given = [*listed(options.bugs, options.clones)] if options.bugs else []
        with TemporaryDirectory() as scratch:
            someone = User(Path(scratch))
            os.environ.clear()
            os.environ.update(someone.env, PATH=PATH)
            anyio.run(main, options, someone, given)
    except ev.SaysoError as error:
        sys.exit(str(error))
