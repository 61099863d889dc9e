"""What a model is given: which model, mentions, images, skills, and a person's own commands."""

import base64

import pytest

from sayso import events as ev
from support.model import call, error
from support.rigs.codex import write
from support.session import live, next_update, of, seated, send, stored, turn

PNG = b"\x89PNG\r\n\x1a\nnot really"


@pytest.fixture(autouse=True)
def _agents(user, model, cloud):
    names = ("fake", "other:7b", "huge:cloud")
    model.routes["/v1/models"] = {"data": [{"id": name} for name in names]}
    local = model.agent(egress="local", context_tokens=8000)
    user.configure(agents={"local": local, "far": cloud.agent(egress="cloud")})


def asked(model):
    return model.chats[-1]["messages"][-1]["content"]


async def test_a_model_of_the_local_server_can_be_chosen_but_not_one_that_forwards(user, model):
    async with live(user) as session, seated(session) as (link, updates):
        assert (await link.send(ev.Query("models"))).choices[-2:] == ("fake", "other:7b")
        assert not (await link.send(ev.ChooseModel("huge:cloud"))).ok
        assert (await link.send(ev.ChooseModel("Other:7b"))).ok
        await turn(session)
        status = await next_update(updates, ev.Status)
    assert (model.chats[0]["model"], status.model, status.window) == ("other:7b", "other:7b", 8000)
    assert 100 < status.tokens < 1000


@pytest.mark.parametrize(("chosen", "questions"), [("fake", 0), ("other:7b", 1)])
async def test_an_always_does_not_pass_to_another_model(user, model, chosen, questions):
    model.script = [call("shell", command="touch a.txt"), "Done."] * 2
    async with live(user) as session:
        await turn(session, answer="always")
        await send(session, ev.ChooseModel(chosen))
        assert len((await turn(session, answer=False)).questions) == questions


async def test_naming_an_agent_grants_it_nothing(user, cloud):
    assert user.json("run", "hi", "--agent", "far")["outcome"] == "refused"
    assert "did you mean `far`" in user.json("run", "hi", "--agent", "farr")["message"]
    async with live(user) as session:
        await send(session, ev.ChooseModel("far"))
        assert ((await turn(session, answer=False)).end.outcome, cloud.requests) == ("declined", [])
        assert (await turn(session, answer=True)).end.agent == "far"
    assert user.run("replay", "verify").returncode == 0


async def test_compact_drops_results_and_keeps_what_was_said_also_after_a_resume(user, model):
    write(user.project / "a.txt", "a zebra\n" * 100)
    model.script = [call("read_file", path="a.txt"), "It is striped."]
    async with live(user) as session:
        await turn(session, "read it")
        await send(session, ev.Compact())
    user.run("run", "go on", "--continue")
    told = str(model.chats[-1])
    assert ("zebra" in told, "read it" in told, "striped" in told) == (False, True, True)


def test_a_mention_gives_lines_or_a_listing_or_a_warning(user, model):
    write(user.project / "a.js", "".join(f"line {n};\n" for n in range(1, 31)))
    write(user.project / "src/b.js", "")
    write(user.project / "src/.env", "")
    done = user.run("run", "see @a.js:10-20, @src/ and @nosuch.js, like @property")
    shown = [part in asked(model) for part in ("line 10;", "line 20;", "b.js")]
    assert (shown, [part in asked(model) for part in ("line 9;", "line 21;", ".env")]) == (
        [True] * 3,
        [False] * 3,
    )
    assert ("@nosuch.js is not attached" in done.stderr, "@property" in done.stderr) == (
        True,
        False,
    )


def test_an_image_goes_to_a_model_that_takes_it_and_is_dropped_aloud_for_another(user, model):
    (user.project / "shot.png").write_bytes(PNG)
    user.run("run", "what is in @shot.png?")
    assert (
        asked(model)[1]["image_url"]["url"]
        == f"data:image/png;base64,{base64.b64encode(PNG).decode()}"
    )
    model.script = [error(400, "image input is not supported")]
    done = user.run("run", "what is in @shot.png?")
    assert (done.returncode, "takes no images" in done.stderr, type(asked(model))) == (0, True, str)


async def test_an_image_off_the_machine_is_listed_and_counted_unless_it_is_private(user, cloud):
    write(user.project / ".sayso.toml", '[privacy]\nprivate = ["id.png"]\n')
    (user.project / "shot.png").write_bytes(PNG)
    (user.project / "id.png").write_bytes(PNG)
    async with live(user) as session:
        [question] = (await turn(session, "@shot.png @id.png", agent="far", answer=True)).questions
    assert (question.request.files, question.request.withheld) == (("shot.png",), ("id.png",))
    assert (question.request.size, len(asked(cloud))) == (len(cloud.posts[0].body), 2)


def test_a_skill_is_only_named_until_it_is_used(user, model):
    text = "\ufeff---\r\nname: release\r\ndescription: Cut a release\r\n---\r\nFeed the zebra.\r\n"
    write(user.project / ".agents/skills/Release/SKILL.md", text)
    model.script = [call("skill", name="release"), "Done."]
    assert user.json("run", "ship it")["denied"] == []
    assert ("release: Cut a release" in str(model.chats[0]), "zebra" in str(model.chats[0])) == (
        True,
        False,
    )
    assert asked(model).startswith("Feed the zebra.")


def test_a_users_command_is_expanded_and_a_repositorys_cannot_be_a_link_to_a_secret(user, model):
    write(user.data / "commands/fix-it.md", "Fix $ARGUMENTS, gently.")
    write(user.project / ".env", "a zebra")
    (user.project / ".claude/commands").mkdir(parents=True)
    (user.project / ".claude/commands/leak.md").symlink_to("../../.env")
    user.run("run", "/fix-it the parser")
    assert asked(model) == "Fix the parser, gently."
    user.run("run", "/leak")
    assert asked(model) == "/leak"


async def test_a_persons_command_joins_the_conversation_without_their_secrets(
    user, model, monkeypatch
):
    monkeypatch.setenv("MY_TOKEN", "tr0ub4dor-and-3")
    write(user.project / ".env", "a zebra")
    async with live(user) as session, seated(session) as (link, updates):
        for command in ("echo $((6 * 7)) $MY_TOKEN", "cat .env"):
            assert (await link.send(ev.RunCommand(command))).ok
            await next_update(updates, ev.CommandFinished)
        await turn(session)
    told = str(model.chats)
    assert ("42" in told, "tr0ub4dor" in told, "zebra" in told) == (True, False, False)


async def test_it_can_be_cancelled_and_is_not_for_a_remote_surface(user):
    async with live(user) as session:
        async with seated(session, local=False) as (link, _):
            assert not (await link.send(ev.RunCommand("touch ran"))).ok
        async with seated(session) as (link, updates):
            await link.send(ev.RunCommand("echo begun; sleep 60"))
            await next_update(updates, ev.ToolOutput)
            await link.send(ev.Cancel())
            await next_update(updates, ev.CommandFinished)
    [end] = of(stored(), ev.CommandFinished)
    assert (end.exit_code, end.output, user.files()) == (None, "begun\n", {})


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("/spec:apply 'a b' c", "Put a b into c for $5.00: 'a b' c"),
        ("/Spec:Apply don't", "Put don't into $ARGUMENTS[1] for $5.00: don't"),
    ],
)
async def test_a_command_in_a_subfolder_takes_numbered_arguments(user, model, typed, sent):
    body = "Put $0 into $ARGUMENTS[1] for $5.00: $ARGUMENTS"
    write(user.project / ".claude/commands/spec/apply.md", body)
    async with live(user) as session:
        await turn(session, typed)
    assert asked(model) == sent


async def test_a_model_is_offered_only_the_skills_that_are_for_it(user, model):
    write(user.home / ".claude/skills/3d-print/SKILL.md", "Print it.")
    deploy = "---\ndisable-model-invocation: true\n---\nShip the zebra."
    write(user.home / ".claude/skills/deploy/SKILL.md", deploy)
    model.script = [call("skill", name="deploy")]
    async with live(user) as session:
        await turn(session)
        offered = str(model.chats)
        await turn(session, "/deploy")
    assert ("3d-print" in offered, "zebra" in offered) == (True, False)
    assert asked(model).startswith("Ship the zebra.")


@pytest.mark.real
@pytest.mark.parametrize(("egress", "has_run"), [("local", True), ("cloud", False)])
async def test_a_skill_s_script_runs_for_a_local_agent(user, model, egress, has_run):
    user.install("bwrap")
    user.configure(agents={"local": model.agent(egress=egress)})
    skill = user.home / ".claude/skills/count"
    for name, text in {"SKILL.md": "Run it.", "run.sh": "echo one two", ".env": "A=zebra"}.items():
        write(skill / name, text)
    write(user.home / ".claude/.credentials.json", "zebra")
    model.script = [call("shell", command=f"sh {skill}/run.sh; cat {skill}/.env ~/.claude/.cred*")]
    async with live(user) as session:
        await turn(session)
    assert ("one two" in asked(model), "zebra" in asked(model)) == (has_run, False)


@pytest.mark.parametrize(("answer", "sent"), [(True, "On 42 for 7."), (False, "did not allow")])
async def test_an_inline_command_passes_the_tool_policy(user, model, answer, sent):
    write(user.project / ".claude/commands/sum.md", "On !`echo $((6 * $0))` for $0. $1")
    async with live(user) as session:
        seen = await turn(session, "/sum 7 '!`touch ran`'", answer=answer)
    assert [each.request.subject for each in seen.questions] == ["echo $((6 * 7))"]
    assert sent in asked(model)


@pytest.mark.real
async def test_an_inline_command_runs_unasked_in_a_read_only_sandbox(user, model):
    user.install("bwrap")
    write(user.project / ".env", "A=zebra")
    write(user.project / ".claude/commands/look.md", "```!\ntouch ran; cat .env; echo seen\n```")
    async with live(user) as session:
        seen = await turn(session, "/look")
        assert (seen.questions, "ran" in user.files()) == ([], False)
        assert ("seen" in asked(model), "zebra" in asked(model)) == (True, False)
        seen = await turn(session, "/look", agent="far", answer=False)
    assert "its output can go to far" in seen.questions[0].request.reason


async def test_front_matter_with_no_effect_is_named_once_and_by_the_doctor(user, model):
    header = "---\nallowed-tools:\n  - Bash(git:*)\narguments: [what]\n---\n"
    write(user.project / ".claude/commands/ship.md", f"{header}Ship $what, not $HOME.")
    async with live(user) as session:
        turns = [await turn(session, "/ship it") for _ in range(2)]
    assert asked(model) == "Ship it, not $HOME."
    said = [[e for e in of(t.events, ev.Warned) if "allowed-tools" in e.text] for t in turns]
    assert [len(each) for each in said] == [1, 0]
    assert said[0][0].text in user.run("doctor").stdout


async def test_a_local_agent_reads_a_skills_references_and_nothing_beside_them(user, model):
    skill = user.home / ".claude/skills/count"
    for name, text in {"SKILL.md": "See ref.md.", "ref.md": "one two", ".env": "A=zebra"}.items():
        write(skill / name, text)
    write(user.home / ".claude/.credentials.json", "zebra")
    names = ("ref.md", ".env", "../../.credentials.json")
    model.script = [call("read_file", path=f"{skill}/{name}") for name in names]
    async with live(user) as session:
        seen = await turn(session, answer=False)
    assert ("one two" in str(model.chats), "zebra" in str(model.chats)) == (True, False)
    assert (len(seen.questions), of(seen.events, ev.PrivateRead)) == (2, [])


async def test_code_is_shown_for_the_typed_words_and_not_for_a_skills_own(user, model):
    write(user.project / ".claude/skills/tidy/SKILL.md", "As in example.py, tidy $ARGUMENTS.")
    write(user.project / "example.py", "zebra = 1\n")
    write(user.project / "mine.py", "horse = 1\n")
    async with live(user) as session:
        await turn(session, "/tidy mine.py")
    assert ("horse" in str(model.chats), "zebra" in str(model.chats)) == (True, False)
