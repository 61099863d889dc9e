"""Answers that last beyond the session, as rules in the user's config."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import sayso
from sayso import events as ev
from sayso.core.consent import egress
from sayso.surfaces.slash import interpret
from support.http import FakeServer
from support.mcp import FakeMcp
from support.model import call
from support.session import live, next_update, of, seated, send, stored, turn


@pytest.fixture(autouse=True)
def configure(user, model, cloud):
    def configure(rules=None, **settings):
        agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}
        projects = {"projects": {str(user.project): rules}} if rules else {}
        user.configure(agents=agents, escalation_agent="big", **projects, **settings)

    configure()
    return configure


@pytest.fixture
def file(user):
    return user.data / "config.toml"


@pytest.fixture
def outside(user):
    """A folder that the sandbox shows, as it does not the tests' own in /tmp."""
    user.install("bwrap")
    with TemporaryDirectory(dir=sys.prefix) as folder:
        yield Path(folder).resolve()


def runs(*commands):
    return [*(call("shell", command=command) for command in commands), "Done."]


def subjects(seen):
    return [question.request.subject for question in seen.questions]


async def new_session(user, **options):
    async with live(user) as session:
        return await turn(session, **options)


async def test_a_rule_holds_in_a_later_session_and_each_use_is_logged(user, model):
    model.script = runs("touch a.txt") + runs("touch b.txt", "touch c.txt; rm a.txt")
    first = await new_session(user, answer="project")
    assert first.types.index("permission_approved") < first.types.index("project_rule_added")
    seen = await new_session(user, answer=False)
    assert (subjects(seen), sorted(user.files())) == (["touch c.txt; rm a.txt"], ["a.txt", "b.txt"])
    assert of(seen.events, ev.ProjectRuleUsed) == [ev.ProjectRuleUsed("local", "shell", ("touch",))]


async def test_removing_a_rule_ends_it_here_and_in_the_config(user, model, file, configure):
    configure({"git": True})
    model.script = runs("touch a.txt") + runs("touch b.txt")
    async with live(user) as session:
        await turn(session, answer="project")
        listed = (await send(session, interpret("/grants"))).message
        assert ("2. commands that start with `touch`" in listed, listed.count("touch")) == (True, 1)
        assert "no rule 3" in (await send(session, interpret("/grants remove 3"))).message
        assert (await send(session, interpret("/grants remove 2"))).ok
        assert subjects(await turn(session, answer=False)) == ["touch b.txt"]
    assert ("touch" in file.read_text(), sorted(user.files())) == (False, ["a.txt"])


async def test_a_config_that_cannot_be_written_leaves_a_yes_for_the_session(user, model, file):
    file.chmod(0o400)
    model.script = runs("touch a.txt", "touch b.txt")
    seen = await new_session(user, answer="project")
    assert (subjects(seen), sorted(user.files())) == (["touch a.txt"], ["a.txt", "b.txt"])
    assert "read-only" in of(seen.events, ev.Warned)[-1].text
    assert "touch" not in file.read_text()


async def test_a_rule_that_cannot_be_erased_still_ends_in_the_session(user, model, file, configure):
    configure({"commands": ["touch"]})
    file.chmod(0o400)
    model.script = runs("touch a.txt")
    async with live(user) as session:
        assert "still in your config" in (await send(session, ev.RemoveRule(1))).message
        await turn(session, answer=False)
    assert user.files() == {}


async def test_an_agent_off_the_machine_neither_uses_nor_makes_a_rule(user, cloud, configure):
    (notes := user.home / "notes").mkdir()
    (notes / "a").write_text("zebra")
    configure({"commands": ["touch"], "readable": [notes]})
    cloud.script = [call("read_file", path=str(notes / "a")), *runs("touch a.txt")]
    seen = await new_session(user, answer=False, order="escalation")
    assert [question.request.project for question in seen.questions] == ["", ""]
    assert (user.files(), "zebra" in str(cloud.chats)) == ({}, False)


async def test_after_a_private_read_a_command_asks_again(user, model, configure):
    configure({"commands": ["touch"]})
    Path(".env").write_text("PASSWORD=orchid-91-harbour\n")
    model.script = [call("read_file", path=".env"), *runs("touch a.txt")]
    assert subjects(await new_session(user, answer=False)) == ["touch a.txt"]


@pytest.mark.parametrize(
    ("info", "options"),
    [
        ({"local": False}, {}),
        ({"needs_person": True}, {}),
        ({"may_approve_egress": False}, {}),
        ({}, {"command": "touch a.txt", "network": True}),
        ({}, {"command": "touch $PWD/a.txt"}),
    ],
)
async def test_a_yes_that_may_not_make_a_rule_runs_nothing(user, model, file, info, options):
    model.script = [call("shell", **{"command": "touch a.txt"} | options), "Done."]
    async with live(user) as session, seated(session, **info) as (link, updates):
        await link.send(ev.Prompt("go"))
        request = (await next_update(updates, ev.Question)).request.request
        assert not (await link.send(ev.Answer(request, True, in_project=True, after_ms=0))).ok
        await link.send(ev.Answer(request, None))
        await session.finished()
    assert (user.files(), "projects" in file.read_text()) == ({}, False)


@pytest.mark.parametrize("setting", [True, "person"])
async def test_a_script_makes_a_rule_only_if_allowed(model, file, configure, monkeypatch, setting):
    monkeypatch.setattr(egress, "HUMAN_MS", 60_000)
    configure(python={"may_approve_egress": setting})
    model.script = runs("touch a.txt")
    async with sayso.open(".") as session:
        result = await session.run(
            "go", on_question=lambda q: sayso.Answer(q.request.request, True, in_project=True)
        )
    assert ("touch" in file.read_text(), "too fast" in result.message) == (
        setting is True,
        setting is not True,
    )


def test_on_a_terminal_p_is_for_the_project(user, model):
    model.script = runs("touch a.txt") + runs("touch b.txt")
    terminal = user.terminal("run", "go")
    terminal.expect_exact("p for always in this project")
    terminal.expect_exact("[y/N]")
    terminal.sendline("p")
    terminal.expect_exact("Saved a rule")
    assert (terminal.wait(), user.run("run", "again").returncode) == (0, 0)
    assert sorted(user.files()) == ["a.txt", "b.txt"]
    assert of(stored(), ev.ProjectRuleUsed)


@pytest.mark.real
async def test_a_rule_covers_one_tool_of_a_local_server(user, model, configure):
    notes = FakeMcp(user, tools={"add": "'added'", "drop": "'dropped'"})
    configure(mcp={"notes": notes.settings(egress="local")})
    model.script = [call("notes__add"), "Done.", call("notes__add"), call("notes__drop"), "Done."]
    await new_session(user, answer="project")
    await new_session(user, answer=False)
    assert [name for name, _ in notes.calls] == ["add", "add"]


@pytest.mark.real
async def test_a_port_and_a_folder_stay_open_to_local_commands_alone(user, model, cloud, outside):
    user.install("curl")
    with FakeServer() as server:

        def work(name):
            return runs(f"curl -s {server.origin}/{name}", f"touch {outside}/{name}")

        model.script, cloud.script = work("a") + work("b") + work("d"), work("c")
        first = await new_session(user, answer="project")
        assert [question.request.kind for question in first.questions] == ["port", "folder"]
        async with live(user) as session:
            for order in (ev.StartOver(), ev.Revoke("local"), ev.Reload()):
                assert (await send(session, order)).ok
            assert (await turn(session, answer=False)).questions == []
            await turn(session, answer=False, order="escalation")
            await send(session, ev.RemoveRule(2))
            await send(session, ev.RemoveRule(1))
            assert len((await turn(session, answer=False, order="primary")).questions) == 2
        assert (len(server.requests), len(cloud.chats)) == (2, 3)
    assert sorted(path.name for path in outside.iterdir()) == ["a", "b"]
