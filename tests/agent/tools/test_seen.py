import pytest

from sayso import events as ev
from support.model import call
from support.session import live, of, turn

TEXT = "one\ntwo\nthree\n"
READ = call("read_file", path="a")
WRITE = call("write_file", path="./a", content="new\n")
EDIT = call("edit_file", path="a", old="two", new="2")
APPEND = call("write_file", path="a", content="four\n", append=True)


@pytest.fixture
def file(user, model):
    user.configure(agents={"local": model.agent()})
    (user.project / "a").write_text(TEXT)
    return user.project / "a"


@pytest.mark.parametrize(
    ("before", "is_replaced"),
    [
        ([], False),
        ([READ], True),
        ([call("read_file", path="a", limit=2)], False),
        ([call("read_file", path="a", offset=2)], False),
        ([call("read_file", path="a", offset=3), call("read_file", path="a", limit=2)], True),
        ([call("search", pattern="two")], False),
        ([EDIT], False),
        ([APPEND], False),
        ([READ, EDIT, APPEND], True),
        ([READ, call("edit_file", path="a", old="absent", new="x")], True),
        ([READ, call("write_file", path="a", content="its own")], True),
        ([call("write_file", path="a", content="refused")], False),
        ([READ, call("shell", command="echo more >> a")], False),
    ],
)
async def test_only_a_file_that_was_seen_whole_is_replaced(play, host, file, before, is_replaced):
    host.allow = True
    await play(*before, WRITE)
    assert (file.read_text() == "new\n") == is_replaced
    assert ("Read it again" in host.recorded(ev.ToolFinished)[-1].output) != is_replaced


@pytest.mark.parametrize("saved", [f"{TEXT}mine\n", "one\ntwo\n"])
async def test_a_persons_save_survives_until_the_model_has_read_it(user, model, file, saved):
    kept = []
    model.script += [
        READ,
        lambda _: file.write_text(saved) and EDIT,
        WRITE,
        lambda _: kept.append(file.read_text()) or READ,
        WRITE,
    ]
    async with live(user) as session:
        results = of((await turn(session)).events, ev.ToolFinished)
    assert "changed after you read it" in results[2].output
    assert (kept, file.read_text()) == ([saved.replace("two", "2")], "new\n")


async def test_an_attachment_counts_as_read(user, model, file):
    file.write_text(TEXT, "utf-16", newline="\r\n")
    model.script += [WRITE]
    async with live(user) as session:
        await turn(session, "Rewrite @a")
    assert file.read_bytes() == "new\r\n".encode("utf-16")


@pytest.mark.parametrize(("between", "after"), [(TEXT, "new\n"), ("mine\n", "mine\n")])
async def test_an_earlier_turns_read_counts_while_it_holds(user, model, file, between, after):
    model.script += [READ, "Read.", WRITE]
    async with live(user) as session:
        await turn(session)
        file.write_text(between)
        await turn(session)
    assert file.read_text() == after


async def test_a_file_with_withheld_text_has_not_been_seen(user, cloud, file):
    user.configure(agents={"local": cloud.agent(egress="cloud")})
    (user.project / ".env").write_text("TOKEN=hunter2-xyzzy-41\n")
    cloud.script += [READ, WRITE]
    async with live(user) as session:
        file.write_text(secret := "token = hunter2-xyzzy-41\n")
        results = of((await turn(session)).events, ev.ToolFinished)
    assert ([result.status for result in results], file.read_text()) == (["ok", "failed"], secret)
