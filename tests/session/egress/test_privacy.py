"""Private files and secrets, judged by what the cloud server receives."""

import json
import os
import shutil
import subprocess

import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.core.words.wording import question_facts
from sayso.privacy import Privacy, Redactor, Secrets
from sayso.store.reader import find_log, read_rows, record_of
from sayso.tools.replay.audit import Audit
from support.model import call
from support.session import live, of, script, send, stored, turn

MARKER = "hunter2-xyzzy-41"
KEY = "ghp_" + "a1" * 18


@pytest.fixture
def configure(user, model, cloud):
    (user.project / ".env").write_text(f"PASSWORD={MARKER}\n")
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud")}

    def configure(**settings):
        user.configure(**{"agents": agents, "escalation_agent": "big", **settings})

    configure()
    return configure


def audit():
    auditor = Audit()
    for row in read_rows(find_log(find_home().sessions, "last")):
        auditor.check(record_of(row))


@pytest.mark.parametrize(
    ("path", "private"),
    [
        (".env", True),
        ("app/.ENV.production", True),
        ("deploy/id_ed25519", True),
        ("secrets/db.txt", True),
        ("notes/plan.md", True),
        (".env.example", False),
        ("environment.py", False),
        ("deploy/id_ed25519.pub", False),
    ],
)
def test_the_lists_add_up_and_none_can_loosen_another(path, private):
    lists = [("/p", ["secrets/**"]), ("/p", ["notes/", "!secrets/db.txt", "!.env"])]
    assert Privacy("/p", lists).is_private(path) is private


async def test_reading_a_private_file_ends_a_standing_grant(user, model, cloud, configure):
    model.script = [
        call("read_file", path=".env"),
        (f"The password is {MARKER}.", call("escalate", reason=f"{MARKER} is refused")),
    ]
    async with live(user) as session:
        seen = await turn(session, f"log in with {KEY}", answer=True)
    [question] = seen.questions
    facts = dict(question_facts(question.request))
    assert facts["Private"] == "This session has read .env."
    assert facts["Withheld"] == ".env, a GitHub token"
    assert MARKER in json.dumps(model.chats)
    for text in (json.dumps(cloud.chats), question.preview, facts["Reason"]):
        assert "[withheld" in text
        assert MARKER not in text
        assert KEY not in text
    audit()


async def test_reading_a_private_file_ends_a_yes_also_after_a_resume(user, model, cloud, configure):
    configure(agents={"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")})
    async with live(user) as session:
        await turn(session, order="escalation", answer=True)
        await turn(session, "what is in @.env?")
        assert (await turn(session, order="escalation", answer=False)).questions
    configure()
    async with live(user, resume="last") as session:
        [question] = (await turn(session, order="escalation", answer=False)).questions
    assert question.request.private_read == (".env",)
    assert len(cloud.chats) == 1


async def test_an_agent_added_after_a_private_read_has_no_standing_grant(user, model, cloud):
    def escalate_to(name):
        agents = {"local": model.agent(), name: cloud.agent(egress="cloud")}
        user.configure(agents=agents, escalation_agent=name)

    (user.project / "id.key").write_text(f"{MARKER}\n")
    escalate_to("first")
    async with live(user) as session:
        await turn(session, "what is in @id.key?")
        escalate_to("reloaded")
        assert (await send(session, ev.Reload())).ok
        reloaded = await turn(session, order="escalation", answer=False)
    escalate_to("resumed")
    async with live(user, resume="last") as session:
        resumed = await turn(session, order="escalation", answer=False)
    assert cloud.requests == []
    for seen in (reloaded, resumed):
        assert [each.request.private_read for each in seen.questions] == [("id.key",)]


async def test_a_cloud_models_tools_find_nothing_private(user, cloud, configure):
    (user.project / ".sayso.toml").write_text('[privacy]\nprivate = ["vault/"]')
    (user.project / "vault").mkdir()
    (user.project / "vault/plan").write_text("the quiet launch\n")
    (user.project / "alias").symlink_to(".env")
    (user.project / "app.py").write_text(f"TOKEN = '{KEY}'\nvisible = 1\n")
    cloud.script = [
        *(call("read_file", path=path) for path in (".env", "alias", "vault/plan", "app.py")),
        call("search", pattern="."),
        call("shell", command="cat .env vault/plan"),
        call("edit_file", path=".env", old="PASSWORD=?", new=""),
        call("write_file", path="app.py", content="TOKEN = '[withheld: a GitHub token]'\n"),
    ]
    async with live(user) as session:
        seen = await turn(session, "look at @.env", order="escalation", answer=True)
    sent = json.dumps(cloud.chats)
    assert (seen.end.outcome, len(cloud.chats)) == ("done", 9)
    assert "visible = 1" in sent
    assert [text for text in (MARKER, KEY, "quiet launch") if text in sent] == []
    assert KEY in (user.project / "app.py").read_text()
    ledger = of(seen.events, ev.EgressStarted | ev.EgressContinued)
    assert {path for event in ledger for path in event.files} <= {"app.py", ".sayso.toml"}


async def test_what_a_local_program_tried_is_withheld_from_too(user, cloud, configure):
    agents = {
        "local": script("cat .env; cat .env > copy; exit 2"),
        "big": cloud.agent(egress="cloud"),
    }
    configure(agents=agents)
    async with live(user) as session:
        seen = await turn(session, check="cat .env; false", answer=True)
    assert seen.questions[0].request.withheld == (".env",)
    assert "+[withheld]" in json.dumps(cloud.chats)
    assert MARKER not in json.dumps(cloud.chats)


@pytest.mark.parametrize("answer", [True, False])
async def test_each_command_that_wants_a_network_is_an_egress_question(
    user, model, configure, answer
):
    model.script = [call("shell", command=f"touch {name}", network=True) for name in "ab"]
    async with live(user) as session:
        seen = await turn(session, answer=answer)
    assert [question.request.kind for question in seen.questions] == ["egress", "egress"]
    assert len(of(seen.events, ev.EgressStarted)) == 2 * answer
    assert (user.project / "b").exists() == answer
    audit()


async def test_local_only_gives_no_command_and_no_check_a_network(user, model, configure):
    configure(local_only=True, sandbox={"check_network": True})
    model.script = [call("shell", command="touch a", network=True)]
    async with live(user) as session:
        seen = await turn(session, check="true", answer=True)
    assert (seen.questions, of(seen.events, ev.EgressStarted)) == ([], [])
    assert not (user.project / "a").exists()


async def test_the_checks_network_is_logged_and_lapses_with_a_private_read(user, model, configure):
    configure(sandbox={"check_network": True})
    model.script = [call("read_file", path=".env")]
    async with live(user) as session:
        await turn(session, check="true")
    events = stored()
    [egress] = of(events, ev.EgressStarted)
    assert (egress.authority, len(of(events, ev.CheckFinished))) == ("config", 2)
    assert any("has no network" in warning.text for warning in of(events, ev.Warned))
    audit()


async def test_instructions_and_mentioned_files_reach_the_model(user, model, configure):
    (user.project / "AGENTS.md").write_bytes(b"\xef\xbb\xbfUse tabs.\r\n")
    (user.project / "my notes.txt").write_text("first note")
    (user.project / "a.py").write_text("second = 2")
    (user.home / "outside").write_text("third")
    async with live(user) as session:
        await turn(session, 'See @"my notes.txt", @a.py, @../home/outside and me@a.example')
    sent = json.dumps(model.chats)
    assert all(text in sent for text in ("Use tabs.", "first note", "second = 2"))
    assert "third" not in sent


async def test_a_link_does_not_make_a_private_file_public(user, model, cloud, configure):
    configure(privacy={"private": ["secrets/**", f"{user.project}/plan.txt"]})
    (user.project / "vault").mkdir()
    (user.project / "vault/c.csv").write_text("the first customer\n")
    (user.project / "plan.txt").write_text("the quiet launch\n")
    (user.project / "secrets").symlink_to("vault")
    cloud.script = [call("read_file", path="vault/c.csv")]
    model.script = [call("read_file", path="secrets/c.csv")]
    async with live(user) as session:
        await turn(session, "@secrets/c.csv @plan.txt", order="escalation")
        [read] = of((await turn(session)).events, ev.PrivateRead)
    assert read.files == ("secrets/c.csv",)
    assert not any(text in json.dumps(cloud.chats) for text in ("customer", "launch"))


async def test_a_commands_output_that_quotes_a_private_file_is_a_private_read(
    user, model, configure
):
    (user.project / ".env").write_text(f"PASSWORD={MARKER}  # the real one\n")
    model.script = [call("shell", command="ls"), call("shell", command=f"echo {MARKER}")]
    async with live(user) as session:
        seen = await turn(session, answer=True)
    assert [t for t in seen.types if t in ("tool_started", "private_read")][1:] == [
        "tool_started",
        "private_read",
    ]


async def test_started_in_a_subfolder_the_repositorys_secrets_stay(user, cloud, configure):
    (user.project / ".git").mkdir()
    user.project /= "app"
    user.project.mkdir()
    cloud.script = [call("shell", command="cat ../.env")]
    async with live(user) as session:
        await turn(session, order="escalation", answer=True)
    assert (len(cloud.chats), MARKER in json.dumps(cloud.chats)) == (2, False)


async def test_a_workspace_that_holds_the_config_and_logins_does_not_expose_them(
    user, model, cloud, configure
):
    user.project = user.home.parent
    (user.home / ".config/gh").mkdir(parents=True)
    (user.home / ".config/gh/hosts.yml").write_text("token: swordfish")
    cloud.script = [
        call("read_file", path="home/.config/gh/hosts.yml"),
        call("search", pattern="tok"),
    ]
    model.script = [call("write_file", path="data/config.toml", content="#", append=True)]
    async with live(user) as session:
        await turn(session, order="escalation")
        assert (await turn(session, answer=False)).questions
    assert "swordfish" not in json.dumps(cloud.chats)
    assert not (user.data / "config.toml").read_text().endswith("#")


async def test_part_of_a_key_in_an_ordinary_file_is_withheld(user, cloud, configure):
    line = "MIIEvQ9x" * 8
    (user.project / "s.py").write_text(f"K = '''-----BEGIN PRIVATE KEY-----\n{line}\n{line}\n")
    cloud.script = [call("read_file", path="s.py", offset=2), call("search", pattern="MII")]
    async with live(user) as session:
        await turn(session, order="escalation")
    assert (len(cloud.chats), line in json.dumps(cloud.chats)) == (3, False)


@pytest.mark.parametrize("pattern", ["secrets\\", "!", "[z-a]"])
async def test_a_malformed_pattern_is_named(user, configure, pattern):
    configure(privacy={"private": [pattern]})
    with pytest.raises(ev.SaysoError, match=r"config\.toml.*`private` has"):
        async with live(user):
            pass


def git(commands):
    prefix = "git -c user.name=a -c user.email=a@a.example -c protocol.file.allow=always"
    line = " && ".join(f"{prefix} {command}" for command in commands.split("; "))
    subprocess.run(line, shell=True, check=True, env=os.environ | {"PATH": os.defpath})


@pytest.mark.parametrize(
    "commands",
    [
        "add .env",
        "add .env; commit -m b; mv .env old.cfg; commit -m c; rm old.cfg; commit -m d",
        "add big.csv; commit -m b; rm big.csv; commit -m c",
        "add vault; commit -m b",
        "add .env; commit -m b; reset --hard HEAD~",
        "checkout -b b; commit --allow-empty -m b; checkout -; merge --no-ff --no-commit b; "
        "add .env; commit -m c; rm .env; commit -m d",
        "config core.repositoryformatversion 99",
    ],
    ids=["staged", "renamed", "large", "hidden", "reset", "in a merge", "unknown"],
)
def test_a_private_file_that_git_may_hold_is_noticed(user, configure, commands):
    root = user.project
    secrets = Secrets(Privacy(str(root), [(str(root), ["*.csv"])], lambda: [f"{root}/vault"]))
    (root / "vault").mkdir()
    for name, text in {"a.py": "", "vault/plan": "soon", "big.csv": "1,2\n" * 300_000}.items():
        (root / name).write_text(text)
    git("init; add a.py; commit -m a")
    secrets.privacy.look()
    assert secrets.read_history() == []
    git(commands)
    assert secrets.read_history() == [root / ".git"]


def test_an_empty_git_folder_above_the_workspace_is_no_repository(user, configure):
    (user.project.parent / ".git").mkdir()
    privacy = Privacy(str(user.project))
    privacy.look()
    assert user.project.parent not in privacy.repositories


def test_a_work_trees_history_is_that_of_its_main_checkout(user, configure):
    git(f"init; add .env; commit -m a; worktree add {user.home}/other")
    secrets = Secrets(Privacy(f"{user.home}/other"))
    secrets.privacy.look()
    assert {path.resolve() for path in secrets.read_history()} == {user.project / ".git"}


@pytest.mark.parametrize(
    ("private", "text", "left"),
    [
        ("A=postgres://postgres:postgres@db\nB=x://me:password@db", "postgres password", None),
        ('POSTGRES_PASSWORD=postgres\n{"user":"postgres","password":"postgres"}', "postgres", None),
        ("A=postgres://user:hunter@db", "hunter", "[withheld]"),
        ("", "x://app:Str0ng@Tail9988@db/x", "x://[withheld: a password in a URL]@db/x"),
        (f"TOKEN={KEY}.and-more", f"a {KEY}.and-more b", "a [withheld] b"),
        (f"TOKEN=my-own.{KEY[:20]}", f"a my-own.{KEY} b", "a [withheld] b"),
    ],
)
def test_secrets_are_withheld_whole_and_stand_ins_are_not(private, text, left):
    secrets = Secrets(Privacy("/p"))
    secrets.learn(private, ".env")
    assert Redactor(secrets, {}).text(text) == (left or text)


async def sent_after(user, cloud, *calls):
    cloud.script = list(calls)
    async with live(user) as session:
        await turn(session, order="escalation", answer=True)
    assert len(cloud.chats) == len(calls) + 1
    return json.dumps(cloud.chats)


@pytest.mark.parametrize("where", ["here", "work tree", "submodule"])
async def test_a_private_file_that_was_once_committed_is_withheld(user, cloud, configure, where):
    (user.project / ".env").write_text(f"PASSWORD={MARKER}\nPIN=zq\n")
    git("init; add .env; commit -m first; rm .env; commit -m second")
    origin, folder = user.project, "sub" if where == "submodule" else "."
    if where != "here":
        user.project = user.home / "other"
        adding = f"init {user.project}; -C {user.project} submodule add {origin} sub"
        git(adding if where == "submodule" else f"worktree add {user.project}")
    shown = (
        call("shell", command=f"git -C {user.project / folder} {c}")
        for c in ("log -p", "show HEAD~:.env")
    )
    sent = await sent_after(user, cloud, *shown)
    assert ("second" in sent, MARKER in sent) == (True, False)
    assert "+PIN=zq" not in sent
    # With no sandbox, only the question guards a line that is too short to be recognised.
    assert len(of(stored(), ev.PermissionRequest)) == 2


@pytest.mark.parametrize(
    ("text", "password"),
    [
        ("DB=postgres://app:hunter@db", "hunter"),
        ('{"dev":{"password":"swordfish"},"prod":{"password":"swordfish"}}', "swordfish"),
        ("DB=app:Zx9kq2Lm77@tcp(db:3306)/x", "Zx9kq2Lm77"),
        ("DB=postgres://app:Str0ng@Tail9988@db/x", "Str0ng@Tail9988"),
    ],
)
async def test_a_password_is_known_in_any_notation(user, cloud, configure, text, password):
    (user.project / ".env").write_text(text)
    (user.project / "app.log").write_text(f"refused {password} at x://app:{password}@db")
    sent = await sent_after(user, cloud, call("read_file", path="app.log"))
    assert "refused [withheld] at x://[withheld: a password in a URL]@db" in sent


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("credentials.json", f'{{"user":"a","pw":"{MARKER}","port":1}}', "utf-8"),
        (".env", f"DB=postgres://app:{MARKER}@db/app", "utf-8"),
        (".env", f"PASSWORD={MARKER}", "utf-16"),
        (".pgpass", f"db:5432:app:me:{MARKER}", "utf-8"),
    ],
)
async def test_a_log_that_quotes_a_password_is_withheld(
    user, cloud, configure, name, text, encoding
):
    configure(privacy={"private": ["*.csv"]})
    (user.project / ".env").unlink()
    (user.project / name).write_text(text, encoding)
    for table in "ab":
        rows = (f"{table}{n},customer{n}@a.example\n" for n in range(30_000))
        (user.project / f"{table}.csv").write_text("".join(rows))
    (user.project / "app.log").write_text(f"refused {MARKER} for b7,customer7@a.example")
    sent = await sent_after(user, cloud, call("read_file", path="app.log"))
    assert "refused [withheld] for [withheld]" in sent


async def test_what_lies_behind_a_link_is_withheld(user, cloud, configure):
    (user.home / "code").symlink_to(user.project.parent)
    (user.home / "shared").mkdir()
    (user.home / "shared/.env").write_text("A=the-shared-1\n")
    (user.project / "config").symlink_to("../home/shared")
    (user.project / "c.csv").write_text("the first customer\n")
    (user.bin / "plan.md").write_text("the quiet launch\n")
    configure(privacy={"private": ["~/code/project/*.csv", f"{user.bin}/*.md"]})
    reads = (call("read_file", path=path) for path in ("c.csv", "../bin/plan.md"))
    sent = await sent_after(
        user, cloud, *reads, call("shell", command=f"cd {user.project}; grep -R the . ../bin/*.md")
    )
    assert "config/.env:[withheld]" in sent
    assert [text for text in ("shared-1", "customer", "launch") if text in sent] == []


async def test_a_value_in_a_public_file_is_no_secret_unless_put_there_since(
    user, model, cloud, configure
):
    (user.project / ".env").write_text(
        f"URL=http://localhost:3000\nPAGE=README.md\nPASSWORD={MARKER}\n"
    )
    (user.project / "README.md").write_text("Open http://localhost:3000")
    model.script = [call("read_file", path="README.md"), call("search", pattern="Open")]
    cloud.script = [call("read_file", path=path) for path in ("README.md", "copy.md")]
    async with live(user) as session:
        await turn(session, "hi")
        assert of(stored(), ev.PrivateRead) == []
    async with live(user) as session:
        model.script = [call("shell", command="cat .env > copy.md")]
        await turn(session, answer=True)
    async with live(user, resume="last") as session:
        await turn(session, order="escalation")
    sent = json.dumps(cloud.chats)
    assert ("Open http://localhost:3000" in sent, MARKER in sent) == (True, False)


@pytest.mark.parametrize(("prompt", "check"), [("go", 'echo "$DB"'), ("fix app.log", None)])
async def test_a_quote_in_the_check_or_the_evidence_ends_grants(
    user, cloud, configure, monkeypatch, prompt, check
):
    monkeypatch.setenv("DB", MARKER)
    (user.project / "app.log").write_text(f"refused {MARKER}\n")
    async with live(user) as session:
        await turn(session, prompt, check=check)
        [question] = (await turn(session, order="escalation", answer=False)).questions
    assert (question.request.private_read, cloud.requests) == ((".env",), [])


@pytest.mark.parametrize("text", ["local_only = true", 'privacy.deny_agents = ["big"]', "["])
@pytest.mark.parametrize("when", ["between turns", "in the check"])
async def test_a_new_repository_file_binds(user, model, cloud, configure, text, when):
    (user.project / "new").write_text(text)
    model.script = [call("escalate", reason="hard")]
    async with live(user) as session:
        if when == "in the check":
            seen = await turn(session, check="cat new > .sayso.toml; false", answer=True)
        else:
            (user.project / ".sayso.toml").write_text(text)
            seen = await turn(session, order="escalation", answer=True)
        if text != "[":
            (user.project / ".sayso.toml").unlink(missing_ok=True)
        await turn(session, order="escalation", answer=True)
    assert (seen.end.outcome != "done", cloud.requests) == (True, [])
    audit()


@pytest.mark.parametrize("text", ["local_only = true", 'privacy.private = ["plan"]', "["])
async def test_a_repository_file_binds_in_mid_attempt(user, cloud, configure, text):
    def reply(_):
        (user.project / ".sayso.toml").write_text(text)
        return call("read_file", path="plan")

    (user.project / "plan").write_text("the quiet launch")
    cloud.script = [reply]
    async with live(user) as session:
        seen = await turn(session, order="escalation")
    assert (seen.end.outcome, len(cloud.chats)) == ("error", 1)
    audit()


@pytest.mark.parametrize("lost", ["folder", "log", "wal", "replaced"])
async def test_nothing_is_sent_once_the_log_is_gone(user, model, cloud, configure, lost):
    def reply(_):
        log = session.path
        if lost == "folder":
            shutil.rmtree(log.parent)
        else:
            log.with_suffix(".db-wal" if lost == "wal" else ".db").unlink()
        if lost == "replaced":
            log.touch()
        return call("escalate", reason="hard")

    model.script = [reply]
    async with live(user) as session:
        with pytest.raises(ev.SaysoError, match="Cannot write the log"):
            await turn(session)
    assert cloud.requests == []


def test_text_that_was_clean_in_one_request_is_found_once_it_is_a_secret():
    secrets, texts = Secrets(Privacy("/p")), ["hello", "it is tr0ub4dor-and-3"]
    secrets.learn("KEY=something-else", ".env")
    assert secrets.find_among(texts) == {}
    secrets.learn("KEY=tr0ub4dor-and-3", ".env.local")
    for _ in range(2):
        assert secrets.find_among(texts) == {"tr0ub4dor-and-3": ".env.local"}
