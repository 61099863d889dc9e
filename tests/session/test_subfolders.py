"""A `.sayso.toml` in a subfolder, and `private` in dependencies, judged by what servers receive."""

import json

import pytest

from sayso import events as ev
from sayso.archive.push import BatchSelection
from sayso.config import find_home
from sayso.session.stored.directory import fork
from sayso.store.archive.tables import ArchivedHead
from sayso.store.reader import find_log
from support.model import call
from support.session import live, of, stored, turn

pytestmark = pytest.mark.real

PAY = "ada-earns-91000"
READ = call("read_file", path="hr/pay.csv")
PRIVATE, DENIED = 'privacy.private = ["pay.csv"]', 'privacy.deny_agents = ["big"]'


@pytest.fixture(autouse=True)
def limits(user, model, cloud):
    big = cloud.agent(egress="cloud")
    user.configure(
        agents={"local": model.agent(), "big": big, "other": big}, escalation_agent="big"
    )
    user.install("od")
    (user.project / "hr").mkdir()
    (user.project / "hr/pay.csv").write_text(f"{PAY}\n")
    (user.project / "pay.csv").write_text("public-figures\n")
    return user.project / "hr/.sayso.toml"


def got(server, text=PAY):
    return text in json.dumps(server.chats)


@pytest.mark.parametrize("text", [PRIVATE, "local_only = true", DENIED, "local_onyl = true"])
async def test_each_limit_binds_its_folder_and_no_more(user, cloud, limits, text):
    user.install("bwrap")
    limits.write_text(text)
    cloud.script = [
        READ,
        call("search", pattern="."),
        call("shell", command="cat */* pay.csv | od -c"),
    ]
    async with live(user) as session:
        seen = await turn(session, "see @hr/pay.csv", order="escalation", answer=True)
    assert (seen.end.outcome, got(cloud), got(cloud, "public-figures")) == ("done", False, True)
    assert not got(cloud, "a   d   a")
    warnings = [each for each in of(stored(), ev.Warned) if str(limits) in str(each)]
    assert len(warnings) == ("onyl" in text)


async def test_a_denial_is_for_the_named_agents_alone(user, cloud, limits):
    limits.write_text(DENIED)
    cloud.script = [READ, "Read."]
    async with live(user) as session:
        await turn(session, agent="other", answer=True)
        assert got(cloud)
        await turn(session, agent="big", answer=True)
    assert PAY not in json.dumps(cloud.chats[-1])


@pytest.mark.parametrize("private", [[], ["hr/"]])
async def test_a_local_agent_can_be_denied_even_in_a_private_folder(
    user, model, cloud, limits, private
):
    (user.project / ".sayso.toml").write_text(f"privacy.private = {private}")
    limits.write_text('privacy.deny_agents = ["local"]')
    cloud.script, model.script = [READ], [READ, call("search", pattern=".")]
    async with live(user) as session:
        await turn(session, agent="other", answer=True)
        seen = await turn(session, "see @hr/pay.csv")
    assert (seen.questions, got(model), got(model, "closed to you")) == ([], False, True)


async def test_a_denied_agent_is_not_given_anothers_briefing(user, model, cloud, limits):
    user.configure(agents={"local": model.agent(), "near": cloud.agent(context_tokens=128_000)})
    (user.project / "hr/dismissals.txt").touch()
    limits.write_text('privacy.deny_agents = ["near"]')
    async with live(user) as session:
        await turn(session)
        await turn(session, agent="near")
    assert (len(cloud.chats), got(cloud, "dismissals")) == (1, False)


async def test_a_local_read_of_a_local_only_folder_is_a_private_read(user, model, cloud, limits):
    limits.write_text("local_only = true")
    model.script = [READ, (f"It says {PAY}", call("escalate", reason="hard"))]
    async with live(user) as session:
        [question] = (await turn(session, answer=True)).questions
    assert question.request.private_read == ("hr/pay.csv",)
    assert (got(model), len(cloud.chats), got(cloud)) == (True, 1, False)


async def test_a_new_limit_binds_at_once_and_outlives_its_file(user, model, cloud, limits):
    model.script = [READ, "Read."]
    async with live(user) as session:
        await turn(session)
        limits.write_text(PRIVATE)
        await turn(session, order="escalation", answer=True)
        limits.unlink()
        await turn(session, order="escalation", answer=True)
    parent = find_log(find_home().sessions, "last").stem
    for name in (parent, fork(find_home(), parent, 1)):
        async with live(user, resume=name) as session:
            await turn(session, order="escalation", answer=True)
    assert (len(cloud.chats), got(cloud)) == (4, False)


async def test_a_mended_file_opens_its_folder_again(user, cloud, limits):
    limits.write_text("[")
    async with live(user) as session:
        await turn(session)
        limits.write_text("")
        cloud.script = [READ]
        await turn(session, order="escalation")
    assert got(cloud)


async def test_the_archive_gets_no_content_of_a_folder_that_was_limited_later(user, model, limits):
    def archived():
        log, head = find_log(find_home().sessions, "last"), ArchivedHead()
        return str(
            [each.content for each in BatchSelection(find_home(), content=True).pieces(log, head)]
        )

    model.script = [READ, "Read."]
    async with live(user) as session:
        await turn(session)
    assert PAY in archived()
    limits.write_text("local_only = true")
    assert PAY not in archived()


@pytest.mark.parametrize(
    ("pattern", "file"),
    [
        ("node_modules/@acme/", "node_modules/@acme/ui/index.js"),
        ("node_modules/@acme/", "node_modules/.pnpm/@acme+ui@1/node_modules/@acme/ui/index.js"),
        ("node_modules/@acme/**", "node_modules/@acme/ui/index.js"),
        ("@acme/", "web/node_modules/a/node_modules/@acme/index.js"),
        (".venv/lib/**/secret_pkg/", ".venv/lib/python3.11/site-packages/secret_pkg/a.py"),
        ("wages.csv", ".venv/lib/python3.11/site-packages/a/data/wages.csv"),
    ],
)
async def test_private_applies_in_dependency_folders(user, cloud, pattern, file):
    user.install("bwrap")
    (user.project / ".sayso.toml").write_text(f"privacy.private = [{pattern!r}]")
    bundle = ".venv/lib/python3.11/site-packages/certifi/cacert.pem"
    for name, text in ((file, "xyz"), (bundle, "pem")):
        (user.project / name).parent.mkdir(parents=True, exist_ok=True)
        (user.project / name).write_text(text)
    cloud.script = [call("shell", command=f"cat {file[:-1]}? {bundle[:-1]}? | od -c")]
    async with live(user) as session:
        await turn(session, order="escalation")
    assert (got(cloud, "x   y   z"), got(cloud, "p   e   m")) == (False, True)
