"""What a consult sends for each seeded library bug, beside a handover to the real Claude Code.

Claude Code's API is a mock that takes the shortest way: it reads the faulty file's 60 lines around
the fault, edits the line, and is done. A real handover sends more.
"""

import shutil
from statistics import median

import anyio

from support.anthropic import text, tool
from support.model import FakeModel
from support.rigs import rig_for
from support.session import live, turn

from .fixes import library
from .harness import CACHE, judge, report

SEEDS = (9, 10)


def run(user):
    user.install("bwrap")
    (user.bin / "pytest").symlink_to(CACHE / "pytest/bin/pytest")
    rows = [anyio.run(_measure, user, seed, f) for seed in SEEDS for f in library.faults(seed)]
    holds, chat, advice, handover = zip(*rows, strict=True)
    for name, sizes in {
        "consult of an openai agent": chat,
        "consult of Claude Code": advice,
        "handover to Claude Code": handover,
    }.items():
        report(name, f"median {median(sizes):,.0f} B, at most {max(sizes):,} B")
    judge("the largest consult, kB", max(*chat, *advice) / 1000, at_most=6)
    judge(f"share of {len(rows)} that hold the faulty line", sum(holds) / len(rows), at_least=0.8)


async def _measure(user, seed, fault):
    shutil.rmtree(user.project)
    shutil.copytree(library.project(seed, fault), user.project)
    file = str(user.project / fault.file)
    with FakeModel() as local, FakeModel() as cloud, _claude(user) as claude:
        agents = {"local": local.agent(), "chat": cloud.agent(egress="cloud"), "far": claude.agent}

        async def sent_to(server, answer, **settings):
            user.configure(agents=agents, escalation_agent="far", tries=1, **settings)
            server.requests.clear()
            async with live(user) as session:
                await turn(session, library.PROMPT, check=fault.check, answer=answer)
            assert server.requests, f"Nothing was sent for {fault.name}."
            return sum(len(request.body) for request in server.requests)

        chat = await sent_to(cloud, [True, False], consult="chat")
        holds = fault.faulty.strip() in cloud.chats[0]["messages"][-1]["content"]
        advice = await sent_to(claude, [True, False], consult="far")
        claude.will(
            tool("Read", file_path=file, offset=max(fault.line - 30, 1), limit=60),
            tool("Edit", file_path=file, old_string=fault.faulty, new_string=fault.original),
            text("Fixed."),
        )
        handover = await sent_to(claude, True)
    found = "holds" if holds else "LACKS"
    report(f"{seed}/{fault.name}", f"{chat:,} B, {found} it; Claude: {advice:,} B, {handover:,} B")
    return holds, chat, advice, handover


def _claude(user):
    return rig_for("claude", user, lambda path: CACHE / path)
