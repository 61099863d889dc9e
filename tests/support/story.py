"""A real session in which much happens: a decline, a skip, a race, an egress and diffs."""

from contextlib import aclosing

from sayso import events as ev
from sayso.config import find_home
from sayso.store.reader import find_log
from support.model import call, dead_url
from support.session import live, next_update, script, turn


async def eventful_log(user, cloud, prompt="Fix the rounding", reply="It now rounds to cents."):
    (user.project / "price.py").write_text("def total(x):\n    return int(x)\n")
    cloud.script += [call("edit_file", path="price.py", old="int(x)", new="round(x, 2)"), reply]
    agents = {
        "local": script("echo '# no idea' >> price.py; echo Had a look."),
        "big": cloud.agent(url=dead_url()),
        "remote": cloud.agent(egress="cloud"),
        "spare": script("true"),
    }
    rule = {
        "task": "fix",
        "escalation_chain": ["big", "remote", "spare"],
        "check": "grep -c round price.py",
    }
    user.configure(agents=agents, rules=[rule])
    async with live(user) as session:
        with (
            session.attach(ev.SurfaceInfo("tui")) as tui,
            session.attach(ev.SurfaceInfo("acp")),
            session.attach(ev.SurfaceInfo("telegram", local=False)) as telegram,
        ):
            await tui.send(ev.Prompt(prompt, task="fix"))
            async with aclosing(tui.updates()) as updates:
                request = (await next_update(updates, ev.Question)).request.request
                await tui.send(ev.Answer(request, True))
                await next_update(updates, ev.TurnFinished)
            await session.finished()
            await telegram.send(ev.Answer(request, False))
        await turn(session, "Anything else?")
    return find_log(find_home().sessions, session.id)
