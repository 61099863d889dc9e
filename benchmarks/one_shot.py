"""One prompt and one answer, from the start of the process to its end."""

import subprocess
from contextlib import ExitStack

from .harness import interleaved, judge, report
from .peers import Aider, Bare, Codex, Opencode, Sayso, Tuned


def run(user):
    subprocess.run(["git", "init", "--quiet", user.project], check=True)
    with ExitStack() as stack:
        kinds = (Sayso, Bare, Tuned, Codex, Opencode, Aider)
        peers = {kind.__name__.lower(): stack.enter_context(kind(user)) for kind in kinds}
        costs = interleaved({name: peer.run for name, peer in peers.items()}, rounds=7)
    for name, cost in costs.items():
        size = peers[name].arrivals[0][1]
        report(name, f"{cost.seconds:.2f} s, {cost.mib:.0f} MiB, first request {size:,} bytes")
    sayso = costs["sayso"]
    judge("time, sayso / bare script", sayso.seconds / costs["bare"].seconds, at_most=1.15)
    report("time, sayso / tuned script", f"{sayso.seconds / costs['tuned'].seconds:.2f}")
    judge("time, opencode / sayso", costs["opencode"].seconds / sayso.seconds, at_least=7)
    judge("time, aider / sayso", costs["aider"].seconds / sayso.seconds, at_least=10)
    judge("time, sayso / Codex", sayso.seconds / costs["codex"].seconds, at_most=1)
    judge("memory, sayso / Codex", sayso.mib / costs["codex"].mib, at_most=0.333)
    judge("first request, bytes", peers["sayso"].arrivals[0][1], at_most=3500)
