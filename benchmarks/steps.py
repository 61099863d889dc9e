"""The time from one request to the next in a tool loop, as the mock sees it."""

import subprocess
from functools import partial

from .harness import interleaved, judge, report
from .peers import Codex, Opencode, Sayso

STEPS = 50


def _per_step_ms(peer, tool):
    names = [f"file{number}.txt" for number in range(STEPS)]
    peer.run([peer.read(name) if tool == "read" else peer.shell(f"cat {name}") for name in names])
    assert f"text of file {STEPS - 1}".encode() in peer.api.requests[-1].body, "no tool ran"
    return 1000 * (peer.arrivals[-1][0] - peer.arrivals[0][0]) / STEPS


def run(user):
    user.install("bwrap")
    subprocess.run(["git", "init", "--quiet", user.project], check=True)
    for number in range(STEPS):
        (user.project / f"file{number}.txt").write_text(f"text of file {number}\n")
    with Sayso(user) as sayso, Codex(user) as codex, Opencode(user) as opencode:
        peers = {"sayso": sayso, "Codex": codex, "opencode": opencode}
        for tool in ("read", "shell"):
            runs = {name: partial(_per_step_ms, peer, tool) for name, peer in peers.items()}
            found = interleaved(runs, rounds=3)
            report(f"{tool}, per step", ", ".join(f"{n} {ms:.1f} ms" for n, ms in found.items()))
            for name in ("Codex", "opencode"):
                judge(f"{tool}, sayso / {name}", found["sayso"] / found[name], at_most=1)
