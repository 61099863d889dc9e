"""A session with all that could change the start of a request, for a capable local model."""

import sys

from sayso import events as ev
from support.model import DONE, Held, call, delta
from support.session import live, next_update, seated, send, turn
from support.toolchains import CACHE

LLAMA = {"default_generation_settings": {"n_ctx": 64_000}}


def thinking(*calls):
    made = [{"index": n, "function": vars(each)} for n, each in enumerate(calls)]
    thought = f"I ponder {calls[0].name}."
    return [delta(reasoning_content=thought), delta("tool_calls", tool_calls=made), DONE]


async def play_long_session(user, model):
    """Six turns: an attachment, a check that is fed back, a steer, a plan, a resume and a last."""
    (user.project / "calc.py").write_text("def double(x):\n    return x + 2\n")
    (user.project / "test_calc.py").write_text("from calc import double\nassert double(3) == 6\n")
    user.configure(agents={"local": model.agent()})
    user.install("bwrap")
    model.routes["/props"] = LLAMA
    looks = [call("search", pattern=f"x{n}") for n in range(6)]
    fix = call("edit_file", path="calc.py", old="+", new="*")
    model.script += [thinking(looks[0]), looks[1], "It adds."]
    model.script += [thinking(looks[2]), "Done.", "", thinking(fix), "Fixed."]
    model.script += [held := Held(thinking(looks[3])), thinking(looks[4]), "Looked."]
    model.script += ["A plan.", thinking(looks[5]), "Back.", "Bye."]
    async with live(user) as session:
        await turn(session, "What does @calc.py do?")
        await turn(session, "Fix double.", check=f"{sys.executable} -BS test_calc.py")
        async with seated(session) as (link, updates):
            await link.send(ev.Say(ev.Prompt("Look around.")))
            await held.arrival()
            await link.send(ev.Say(ev.Prompt("Leave the tests alone.")))
            held.release()
            for _ in range(3):
                await next_update(updates, ev.TurnFinished)
        await send(session, ev.SetMode("plan"))
        await turn(session, "What next?")
        await send(session, ev.SetMode("edit"))
    async with live(user, resume="last") as session:
        await turn(session, "Go on.")
        await turn(session, "Thanks.")
    assert not model.script


def chat_template(name):
    """A real chat template, from the package that programs.mk installs."""
    [path] = CACHE.glob(f"templates/lib/*/site-packages/trl/chat_templates/{name}.jinja")
    return path.read_text()
