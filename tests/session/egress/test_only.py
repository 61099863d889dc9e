"""A view that is narrowed to some files: by `only`, or by the person's choice in the question."""

import pytest

from sayso import events as ev
from support.model import call
from support.rigs.codex import write
from support.session import live, of, script, send, turn

FILES = {
    "AGENTS.md": "Mind the zebra crossing.\n",
    "app/main.py": "def double(n):\n    return n + 1\n",
    "app/hidden.py": 'WORD = "zebra-in-a-literal"\nlimit = zebra(3)\n',
    "node_modules/lib/index.js": "zebra();\n",
}
QUOTES = "echo 'E   12 | limit = zebra(3)'; echo \"got 'zebra-in-a-literal'\"; cat app/main.py"
CHECK = f"{QUOTES} && grep -q '2 . n' app/main.py"


@pytest.fixture(autouse=True)
def _project(user, model, cloud):
    for name, text in FILES.items():
        write(user.project / name, text)
    write(user.home / "check.sh", CHECK)
    agents = {"local": model.agent(egress="local"), "far": cloud.agent(egress="cloud")}
    user.configure(escalation_agent="far", agents=agents)


def arrived(cloud):
    return b"".join(post.body for post in cloud.posts).decode()


def narrow(session, text="Fix it.", **options):
    return turn(session, text, order="escalation", only=("app/main.py",), **options)


async def test_only_narrows_a_standing_grant(user, model, cloud):
    model.script = [call("read_file", path="app/hidden.py"), "It is about a zebra."]
    cloud.script = [
        call("search", pattern="."),
        call("glob", pattern="**/*"),
        call("read_file", path="app"),
        call("read_file", path="app/hidden.py"),
    ]
    async with live(user) as session:
        await turn(session, "What does it say?")
        seen = await narrow(session, "Fix it. See @AGENTS.md", answer=False)
    assert ("return n + 1" in arrived(cloud), "zebra" in arrived(cloud)) == (True, False)
    assert "hidden.py" not in cloud.posts[3].body.decode()
    assert "see only: app/main.py. Other files exist" in arrived(cloud)
    [asked], [egress] = seen.questions, of(seen.events, ev.EgressStarted)
    assert (egress.authority, egress.only) == ("config", ("app/main.py",))
    assert f"chose to show. It has {len(FILES['app/hidden.py'])} B" in asked.request.reason


async def test_a_yes_to_another_file_shows_that_file_alone(user, cloud):
    cloud.script = [call("read_file", path="app/hidden.py"), call("search", pattern="zebra")]
    async with live(user) as session:
        seen = await narrow(session, answer=True)
    assert ("zebra(3)" in arrived(cloud), "crossing" in arrived(cloud)) == (True, False)
    assert len(seen.questions) == 1


async def test_the_check_runs_on_the_whole_tree_and_its_output_keeps_to_the_bounds(user, cloud):
    edit = call("edit_file", path="app/main.py", old="n + 1", new="2 * n")
    cloud.script = [call("run_check"), edit, call("run_check")]
    async with live(user) as session:
        seen = await narrow(session, check=f"test -f app/hidden.py && sh {user.home}/check.sh")
    results = [m["content"] for m in cloud.chats[-1]["messages"] if m["role"] == "tool"]
    assert [results[0][:16], results[2][:17]] == ["The check fails.", "The check passes."]
    assert ("12 | [withheld]" in results[0], "return n + 1" in results[0]) == (True, True)
    assert (seen.end.verified, "zebra" in arrived(cloud)) == (True, False)


@pytest.mark.parametrize("answer", [True, False])
async def test_a_new_file_beyond_the_bounds_is_a_question(user, cloud, answer):
    cloud.script = [call("write_file", path="new.py", content="x = 1\n")]
    async with live(user) as session:
        seen = await narrow(session, answer=answer)
    assert (len(seen.questions), "new.py" in user.files()) == (1, answer)


async def test_the_question_proposes_files_and_the_person_ticks_others(user, model, cloud):
    far = cloud.agent(egress="cloud", consent="ask")
    user.configure(escalation_agent="far", agents={"local": model.agent(), "far": far})
    write(user.project / "notes.md", "A note.\n")
    model.script = [call("read_file", path="notes.md"), call("escalate", reason="Too hard.")]

    def choose(question):
        [offer] = [each for each in question.offers if each.choice == ev.Choice("files")]
        assert offer.only == ("app/main.py", "notes.md")
        return ev.Choice("files", only=("app/main.py", "./AGENTS.md"))

    async with live(user) as session:
        seen = await turn(session, "Fix `double`.", answer=True, choice=choose)
        [asked] = seen.questions
        assert (asked.request.only, asked.request.view.files) == (("AGENTS.md", "app/main.py"), 2)
        assert ("crossing" in arrived(cloud), "A note." in arrived(cloud)) == (True, False)
        again = await turn(session, order="escalation", answer=False)
    assert [each.request.view.files for each in again.questions] == [4]


@pytest.mark.parametrize(
    ("path", "cause"),
    [("nope.py", "There is no"), ("../home", "is outside"), (".env", "private"), (".", "whole")],
)
async def test_a_path_that_is_not_in_the_view_is_refused(user, path, cause):
    write(user.project / ".env", "A=1\n")
    async with live(user) as session:
        receipt = await send(session, ev.Prompt("Fix it.", only=(path,)))
    assert (receipt.ok, cause in receipt.message) == (False, True)


async def test_an_agent_that_cannot_be_kept_to_the_files_does_not_run(user):
    far = script("touch ran", egress="cloud", network="open")
    user.configure(escalation_agent="far", agents={"far": far})
    async with live(user) as session:
        seen = await narrow(session)
    assert ("cannot keep far" in seen.end.message, "ran" in user.files()) == (True, False)


@pytest.mark.real
async def test_a_program_sees_and_changes_only_those_files(user):
    user.install("bwrap")
    look = "grep -r . . > /tmp/seen; git log -p --all >> /tmp/seen; cat /tmp/seen >> app/main.py"
    far = script(f"{look}; echo x > app/hidden.py; echo x > new.py", egress="cloud")
    user.configure(escalation_agent="far", agents={"far": far})
    async with live(user) as session:
        user.configure(escalation_agent="far", agents={"far": script("true", egress="cloud")})
        await send(session, ev.Reload())
        await turn(session, order="escalation")  # The copy has once been whole.
        user.configure(escalation_agent="far", agents={"far": far})
        await send(session, ev.Reload())
        seen = await narrow(session, answer=False)
    files = user.files()
    assert (files["app/main.py"].count(b"double") > 1, b"zebra" in files["app/main.py"]) == (1, 0)
    assert (files["app/hidden.py"].decode(), "new.py" in files) == (FILES["app/hidden.py"], False)
    assert [each.request.subject for each in seen.questions] == ["app/hidden.py, new.py"]


@pytest.mark.real
async def test_a_program_asks_for_a_file_by_naming_it_or_by_the_command(user):
    user.install("bwrap")
    write(user.project / ".env", "KEY=zebra-tr0ub4dor\n")
    asks = (
        "cd app; cat hidden.py ../AGENTS.md ../.env; cat ../AGENTS.md",
        "$SAYSO_ASK read ../node_modules/lib/index.js ../.env nothing; cat ../node_modules/*/*",
    )
    far = script(
        f"({'; '.join(asks)}) > /tmp/seen 2>&1; cat /tmp/seen >> app/main.py", egress="cloud"
    )
    user.configure(escalation_agent="far", agents={"far": far})
    async with live(user) as session:
        seen = await narrow(session, answer=[True, False, True])
    asked = [each.request.subject.rpartition("/")[2] for each in seen.questions]
    assert asked == ["hidden.py", "AGENTS.md", "index.js"]
    saw = user.files()["app/main.py"].decode()
    assert [word in saw for word in ("zebra(3)", "crossing", "tr0ub4dor")] == [True, False, False]
    assert [word in saw for word in (".env is private", "There is no", "zebra();")] == [True] * 3


@pytest.mark.real
@pytest.mark.parametrize(("code", "said"), [(0, False), (2, False), (2, True), (1, False)])
async def test_the_check_that_a_program_asks_for_sees_its_edits(user, code, said):
    user.install("bwrap")
    user.install("sed")
    fix = "sed -i 's/n + 1/2 * n/' app/main.py"
    work = f"$SAYSO_ASK check; {fix}; $SAYSO_ASK check; echo '# More' >> app/main.py; exit {code}"
    user.configure(escalation_agent="far", agents={"far": script(work, egress="cloud")})
    async with live(user) as session:
        seen = await narrow(session, check="grep -q '2 . n' app/main.py", said=said)
        reply = of(seen.events, ev.Replied)[0].text
        assert reply.split() == ["The", "check", "fails.", "The", "check", "passes."]
        if code:
            assert user.files()["app/main.py"].decode() == FILES["app/main.py"]
            await send(session, ev.Restore())
            await send(session, ev.Restore())
    assert user.files()["app/main.py"] == b"def double(n):\n    return 2 * n\n# More\n"
    assert code or seen.end.verified


@pytest.fixture
def reporting(user):
    """A check that quotes a hidden file in a report, and formats a visible one."""
    write(user.project / "tests/test_main.py", "assert double( 2 )==4\n")
    report = "{ printf '<failure>'; tr -d '\\n' < app/hidden.py; } > tests/junit.xml"
    write(user.home / "check.sh", f"{report}; echo 'assert double(2) == 4' > tests/test_main.py")
    user.install("tr")
    return {"order": "escalation", "only": ("tests",), "check": f"sh {user.home}/check.sh"}


@pytest.mark.parametrize("answer", [False, True])
async def test_what_the_check_writes_in_a_shown_folder_is_a_question(
    user, cloud, reporting, answer
):
    cloud.script = [call("search", pattern="."), call("read_file", path="tests/junit.xml")]
    async with live(user) as session:
        seen = await turn(session, "Fix it.", answer=answer, **reporting)
    searched = cloud.posts[1].body.decode()
    assert ("double(2) == 4" in searched, "zebra" in searched) == (True, False)
    assert (len(seen.questions), "zebra" in arrived(cloud)) == (1, answer)
    assert "The check wrote it" in seen.questions[0].request.reason


@pytest.mark.real
async def test_what_the_check_writes_does_not_reach_a_programs_copy(user, reporting):
    user.install("bwrap")
    far = script("grep -r . .; $SAYSO_ASK check; $SAYSO_ASK check; grep -r . .", egress="cloud")
    user.configure(escalation_agent="far", agents={"far": far})
    async with live(user) as session:
        seen = await turn(session, "Fix it.", **reporting)
    reply = of(seen.events, ev.Replied)[0].text
    assert ("double(2) == 4" in reply, "zebra" in reply) == (True, False)
