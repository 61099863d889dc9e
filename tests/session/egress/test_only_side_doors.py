"""The indirect ways by which a file outside a narrowed view could reach an agent."""

import pytest

from sayso import events as ev
from support.model import call
from support.rigs.codex import write
from support.session import live, next_update, of, seated, turn

LONG = "throw new Error(describe(zebra, stripes, legs, habitat, diet, and_so_on));"
NARROW = {"order": "escalation", "only": ("app/main.py",), "answer": False}


@pytest.fixture(autouse=True)
def _project(user, model, cloud):
    write(user.project / "app/main.py", f"def double(n):\n    {LONG[:45]} = n\n")
    write(user.project / "app/hidden.py", f"limit = zebra(3)\t# A tab.\n{LONG}\nlet {LONG}\n")
    write(user.project / ".gitignore", "dist\n")
    agents = {"local": model.agent(egress="local"), "far": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="far", agents=agents)


def arrived(cloud):
    return b"".join(post.body for post in cloud.posts).decode()


async def test_an_at_attaches_no_image_or_name_beyond_the_bounds(user, cloud):
    (user.project / "plan.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    async with live(user) as session:
        seen = await turn(session, "See @plan.png and @app/", **NARROW)
    assert [word in arrived(cloud) for word in ("base64", "hidden.py")] == [False, False]
    [notice] = of(seen.events, ev.Warned)
    assert notice.text.startswith("@plan.png is not attached: It is not among the files")


@pytest.mark.parametrize(
    ("printed", "is_sent"),
    [
        ("+   limit = zebra(3) # A tab.", False),
        (f"  3| let {LONG[:50]}…", False),
        (f"  2| {LONG}", False),
        (f"  2| {LONG[:45]} = n", True),
    ],
)
async def test_a_line_is_known_though_a_runner_respaced_or_cut_it(user, cloud, printed, is_sent):
    write(user.home / "output", f"{printed}\n")
    cloud.script = [call("run_check")]
    async with live(user) as session:
        await turn(session, check=f"cat {user.home}/output; exit 1", **NARROW)
    result = next(m["content"] for m in cloud.chats[1]["messages"] if m["role"] == "tool")
    assert ("zebra" in result, "[withheld]" in result) == (is_sent, not is_sent)


@pytest.mark.real
async def test_what_commands_left_in_a_wider_view_is_gone(user, cloud):
    for name in ("bwrap", "mkdir", "tee"):
        user.install(name)
    places = "/tmp/x ~/x dist/x"
    prints = "until test -e /tmp/x; do sleep .05; done; cat /tmp/x; touch /tmp/said"
    cloud.script = [
        call("shell", command=prints, background=True),
        call("shell", command="sleep 60", background=True),
        call("shell", command=f"mkdir dist; tee {places} < app/hidden.py > /dev/null"),
        call("shell", command=f"until test -e /tmp/said; do sleep .05; done; grep -c . {places}"),
        "Done.",
        call("job", id=1),
        call("shell", command=f"cat {places}"),
        call("shell", command="sleep 60", background=True),
        call("job", id=3, stop=True),
    ]
    async with live(user) as session:
        await turn(session, order="escalation")
        assert (arrived(cloud).count("x:3") >= 3, "zebra(3)" in arrived(cloud)) == (True, False)
        seen = await turn(session, **NARROW)
    assert ("zebra(3)" in arrived(cloud), "[Job 3 has ended.]" in arrived(cloud)) == (False, True)
    assert "Job 2 was stopped" in of(seen.events, ev.Warned)[0].text


async def test_files_are_offered_last_and_never_dropped_from_a_yes(user, model, cloud):
    far = cloud.agent(egress="cloud", consent="ask")
    user.configure(escalation_agent="far", agents={"local": model.agent(), "far": far})
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(ev.Prompt("Fix `double`.", "escalation"))
        question = await next_update(updates, ev.Question)
        choice = ev.Choice("advice", only=("app/main.py",))
        receipt = await link.send(ev.Answer(question.request.request, True, choice))
    sends = [each.choice.send for each in question.offers]
    assert sends == ["advice", "task", "conversation", "files"]
    assert (receipt.ok, "Advice cannot be kept" in receipt.message) == (False, True)
    assert not cloud.posts
