"""An adviser that asks to see more, judged by what its server received."""

import shlex
import sys

import pytest
from msgspec.structs import replace

from sayso import events as ev
from sayso.config import find_home
from sayso.store.reader import BadEventError, find_log, read_rows, record_of
from sayso.tools.replay.audit import Audit
from sayso.tools.replay.whatif import compare
from support.model import call, is_previewed
from support.rigs.codex import write
from support.session import live, next_update, of, seated, turn

FILES = {
    "app/calc.py": "def add(a, b):\n    return a - b\n",
    "app/zoo.py": "def feed():\n    n = 7\n    return 'a zebra eats hay'\n\ndef nap(): ...\n",
    "lib/far.py": "def roam():\n    return 'a giraffe roams'\n",
    "check.py": "from app.calc import add\nassert add(2, 3) == 5\n",
}
CHECK = shlex.join([sys.executable, "-B", "-S", "check.py"])
PATCH = "app/calc.py\n```python\ndef add(a, b):\n    return a + b\n```"
BUDGET = ev.Choice(budget=20_000)


@pytest.fixture(autouse=True)
def _project(user, model, cloud):
    for name, text in FILES.items():
        write(user.project / name, text)
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="big", consult="big", tries=1, check_retries=0, agents=agents)


def records():
    return [*map(record_of, read_rows(find_log(find_home().sessions, "last")))]


def audit(records):
    auditor = Audit()
    for record in records:
        auditor.check(record)


async def ask(user, text="Why is `add` wrong?", **options):
    """Run a turn, whose log must pass the audit, and go the same way when it is decided again."""
    async with live(user) as session:
        seen = await turn(session, text, **{"ask": True, "answer": True} | options)
        config = session.config
    audit(records())
    [again] = compare(records(), lambda _: config)
    assert (again.would, again.unknown) == (again.was, [])
    return seen


def texts(cloud):
    return [chat["messages"][-1]["content"] for chat in cloud.chats]


async def test_each_new_text_is_previewed_and_the_last_advice_is_applied(user, model, cloud):
    model.script = [call("edit_file", path="app/calc.py", old="a - b", new="a * b"), "Fixed."]
    cloud.script = ["SHOW: feed", PATCH]
    seen = await ask(user, "fix add", ask=False, check=CHECK)
    assert seen.end.verified
    assert [*map(is_previewed, seen.questions, cloud.posts)] == [True, True]
    first, second = texts(cloud)
    assert ("zebra" in first, "zebra" in second, "def nap" in second) == (False, True, False)
    asked = seen.questions[1].request
    assert (second.startswith(first), asked.repeated) == (True, len(first))
    assert (asked.size, asked.reason) == (len(cloud.posts[1].body), "It asks to see: feed.")


async def test_a_budget_covers_its_folders_and_outlasts_a_question(user, cloud):
    cloud.script = ["SHOW: feed", "SHOW: roam", "SHOW: nap", "Use a plus."]
    seen = await ask(user, choice=BUDGET)
    first, outside = (each.request for each in seen.questions)
    assert (first.folders, outside.leg.round) == (("app/", "check.py"), 3)
    assert "does not cover lib/far.py" in outside.reason
    assert [e.on_budget for e in of(seen.events, ev.EgressStarted)] == [False, True, False, True]
    assert seen.end.outcome == "done"


async def test_what_is_repeated_counts_against_the_budget(user, cloud):
    cloud.script = ["SHOW: feed", "SHOW: nap"]
    seen = await ask(user, choice=ev.Choice(budget=1_300), answer=[True, False])
    left = 1_300 - len(cloud.posts[1].body)
    assert (len(cloud.posts), f"Only {left} B" in seen.questions[1].request.reason) == (2, True)
    assert (seen.end.outcome, "nothing more was sent" in seen.end.message) == ("declined", True)


@pytest.mark.real
async def test_a_retry_cannot_pass_the_budget(user, cloud):
    cloud.script = ["SHOW: feed", 500, "Use a plus."]
    seen = await ask(user, choice=ev.Choice(budget=1_300))
    assert (len(cloud.posts), "budget is used up" in seen.end.message) == (2, True)


async def test_a_no_to_a_later_round_keeps_the_advice(user, model, cloud):
    model.script = ["I cannot."]
    cloud.script = [f"{PATCH}\nSHOW: feed"]
    seen = await ask(user, "fix add", ask=False, check=CHECK, answer=[True, False])
    assert (seen.end.verified, len(cloud.posts), of(seen.events, ev.DeclineNote)) == (True, 1, [])


async def test_rounds_are_bounded_and_a_budget_ends_with_the_turn(user, cloud):
    cloud.script = ["SHOW: feed"] * 6
    async with live(user) as session:
        seen = await turn(session, "Why `add`?", ask=True, answer=True, choice=BUDGET)
        again = await turn(session, "Why `add`?", ask=True, answer=[True, False])
    assert (seen.end.outcome, "cannot see more" in texts(cloud)[3]) == ("declined", True)
    assert (len(seen.questions), len(again.questions), len(cloud.posts)) == (1, 2, 5)


async def test_advice_in_place_of_a_handover_can_have_a_budget(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(escalation_agent="big", agents=agents)
    cloud.script = ["SHOW: roam", "Use a plus."]
    choice = ev.Choice("advice", budget=5_000, folders=("./lib",))
    seen = await ask(user, ask=False, order="escalation", choice=choice)
    assert (len(seen.questions), "giraffe" in texts(cloud)[1]) == (1, True)
    assert not any("tools" in chat for chat in cloud.chats)


@pytest.mark.real
async def test_a_budget_can_be_given_while_the_local_tries_go_on(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
    user.configure(consult="big", tries=50, check_retries=0, agents=agents)
    cloud.script = ["SHOW: feed", PATCH]
    seen = await ask(user, "fix add", ask=False, check=CHECK, choice=BUDGET)
    assert ([each.request.early for each in seen.questions], seen.end.verified) == ([True], True)
    assert "zebra" in texts(cloud)[1]


async def test_an_adviser_on_this_machine_is_shown_more_with_no_question(user, model):
    user.configure(consult="local", agents={"local": model.agent()})
    model.script = ["SHOW: roam", "Use a plus."]
    seen = await ask(user)
    assert (seen.questions, "giraffe" in texts(model)[1], seen.end.outcome) == ([], True, "done")


async def test_nothing_private_or_ignored_is_shown(user, cloud):
    write(user.project / ".env", "PASSWORD=okapi-and-3\n")
    write(user.project / ".gitignore", "notes.txt\n")
    write(user.project / "notes.txt", "An okapi.\n")
    write(user.project / ".git/config", "[okapi]\n")
    write(user.home / "diary.txt", "An okapi.\n")
    (user.project / "link.txt").symlink_to(".env")
    asks = [
        ".env",
        "notes.txt:1-2",
        ".git/config",
        f"{user.home}/diary.txt",
        "link.txt",
        "PASSWORD",
    ]
    cloud.script = ["\n".join(f"SHOW: {each}" for each in asks), "No idea."]
    await ask(user, choice=ev.Choice(budget=9_000, folders=(".",)))
    assert ("okapi" in texts(cloud)[1], "; ".join(asks) in texts(cloud)[1]) == (False, True)


async def test_lines_from_the_middle_of_a_key_are_withheld(user, cloud):
    body = [f"MIIEow{n}BAAKCAQEA7bq98s1dGh4Kd0Zx2Vn5TqLw3Yc8RfJm6PuXe1Ao9SiBg4Hk" for n in range(4)]
    edge = "-----{} RSA PRIVATE KEY-----"
    key = "\n".join([edge.format("BEGIN"), *body, edge.format("END")])
    token = "ghp_" + "a1" * 18
    write(user.project / "app/keys.py", f'KEY = """\n{key}\n"""\ntoken = "{token}"\n')
    cloud.script = ["SHOW: app/keys.py:4-5\nSHOW: app/keys.py:9-9", "SHOW: nap", "No idea."]
    await ask(user, choice=BUDGET)
    _, second, third = texts(cloud)
    assert ("MIIEow" in third, token in third, third.startswith(second)) == (False, False, True)
    assert 'token = "' in second


async def test_only_bounds_every_round(user, cloud):
    cloud.script = ["SHOW: feed\nSHOW: app/zoo.py\nSHOW: what eats hay", "No idea."]
    await ask(user, only=("app/calc.py",), choice=ev.Choice(budget=9_000, folders=(".",)))
    assert ("zebra" in texts(cloud)[1], "Not shown" in texts(cloud)[1]) == (False, True)


def _edit_out(question):
    kept = (line for line in question.editable.split("\n") if "n = 7" not in line)
    return replace(BUDGET, text="\n".join(line for line in kept if "zebra" not in line))


@pytest.mark.parametrize("choice", [replace(BUDGET, without=("file:app/zoo.py",)), _edit_out])
async def test_what_was_taken_out_stays_out(user, cloud, choice):
    cloud.script = ["SHOW: nap", "SHOW: feed\nSHOW: app/zoo.py", "No idea."]
    seen = await ask(user, "Do `add` and `feed` agree?", choice=choice)
    assert (len(seen.questions), len(cloud.posts)) == (1, 3)
    assert not any(word in text for word in ("zebra", "n = 7") for text in texts(cloud))


async def test_a_revoke_ends_a_budget(user, cloud):
    cloud.script = ["SHOW: roam", "SHOW: feed"]
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(ev.Prompt("Why `add`?", ask=True))
        first = await next_update(updates, ev.Question)
        await link.send(ev.Answer(first.request.request, True, BUDGET))
        outside = await next_update(updates, ev.Question)
        await link.send(ev.Revoke())
        await link.send(ev.Answer(outside.request.request, True))
        inside = await next_update(updates, ev.Question)
    assert (inside.request.leg.round, "zebra" in str(cloud.chats)) == (3, False)


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        (ev.Choice(budget=9), "for an adviser"),
        (ev.Choice("advice", budget=-1), "above 0"),
        (ev.Choice("advice", budget=9, folders=("nope",)), "There is no"),
    ],
)
async def test_a_budget_that_makes_no_sense_is_refused(user, model, cloud, choice, cause):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(escalation_agent="big", agents=agents)
    async with live(user) as session, seated(session) as (link, updates):
        await link.send(ev.Prompt("Why?", order="escalation"))
        question = await next_update(updates, ev.Question)
        receipt = await link.send(ev.Answer(question.request.request, True, choice))
    assert (receipt.ok, cause in receipt.message, cloud.posts) == (False, True, [])


async def test_the_audit_checks_a_budget_from_the_log(user, cloud):
    cloud.script = ["SHOW: feed", "Use a plus."]
    await ask(user, choice=BUDGET)
    size = len(cloud.posts[1].body)

    def forged(kind, **fields):
        return [
            replace(each, event=replace(each.event, **fields))
            if isinstance(each.event, kind)
            else each
            for each in records()
        ]

    audit(forged(ev.PermissionApproved, budget=size))
    revoked = records()
    at = next(n for n, each in enumerate(revoked) if isinstance(each.event, ev.Fallback))
    revoked[at] = replace(revoked[at], event=ev.GrantsEnded(("big",), "revoked"))
    for log, breach in [
        (forged(ev.PermissionApproved, budget=size - 1), "1 bytes past its budget"),
        (forged(ev.PermissionApproved, budget=0), "no budget is in force"),
        (forged(ev.PermissionApproved, folders=("lib/",)), "outside the folders"),
        (forged(ev.EgressStarted, on_budget=False), "no approval is in force"),
        (forged(ev.EgressStarted, on_budget=True), "first text"),
        (revoked, "no budget is in force"),
    ]:
        with pytest.raises(BadEventError, match=breach):
            audit(log)


@pytest.mark.real
async def test_an_erased_log_is_still_audited_and_decided_alike(user, cloud):
    cloud.script = ["SHOW: feed", "SHOW: roam", "Use a plus."]
    await ask(user, choice=BUDGET)
    assert "the budget given on tui" in user.run("replay", "why", "last").stdout
    assert user.run("forget", "last").returncode == 0
    assert user.run("replay", "verify").returncode == 0
    assert user.json("replay", "whatif", "--config", user.data / "config.toml") == []


async def test_the_first_text_stays_under_6_kb_with_much_to_show(user, cloud):
    body = "".join(f"    value_{n} = compute(a, b) + {n}\n" for n in range(20))
    write(user.project / "app/big.py", "".join(f"def step_{n}(a, b):\n{body}" for n in range(9)))
    names = " ".join(f"step_{n}" for n in range(9))
    noisy = "for n in 1 2 3 4 5 6 7 8 9; do cat app/big.py; done; false"
    await ask(user, f"Why do {names} fail?", check=noisy)
    assert 4_000 < len(cloud.posts[0].body) < 6_000
