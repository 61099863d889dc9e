"""A cloud agent edits files that hold secrets, and never gets one."""

import json
import re

import pytest

from sayso import events as ev
from support.model import call
from support.session import live, of, turn

TOKEN = "ghp_" + "q7Lm2XvB9nRt4KpZ8sWd1YcH6jFg3UaE5oNi"
SOURCE = f"TOKEN = '{TOKEN}'\r\nURL = 'x://app:hunter@db'\r\nretries = 1\r\n"


@pytest.fixture
def file(user, cloud):
    user.configure(agents={"local": cloud.agent(egress="cloud")})
    (path := user.project / "deploy.py").write_bytes(SOURCE.encode())
    return path


async def shown(session, cloud):
    """The file, as the agent reads it."""
    cloud.script += [call("read_file", path="deploy.py"), "Read."]
    await turn(session)
    return cloud.chats[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize("tool", ["edit_file", "write_file"])
async def test_an_edit_across_secrets_keeps_them(user, cloud, file, tool, is_resumed):
    async def edit(session):
        new = text.replace("TOKEN", "KEY").replace("= 1", "= 2")
        arguments = {"old": text, "new": new} if tool == "edit_file" else {"content": new}
        cloud.script += [call(tool, path="deploy.py", **arguments), "Done."]
        await turn(session)

    async with live(user) as session:
        text = await shown(session, cloud)
        if not is_resumed:
            await edit(session)
    if is_resumed:
        async with live(user, resume="last") as session:
            await edit(session)
    assert file.read_bytes().decode() == SOURCE.replace("TOKEN", "KEY").replace("= 1", "= 2")
    assert not re.search(f"{TOKEN}|hunter", json.dumps(cloud.chats))


async def test_nothing_is_put_back_outside_the_workspace(user, cloud, file):
    async with live(user) as session:
        word = re.search(r"sayso_masked_\w+", await shown(session, cloud))[0]
        cloud.script += [
            call("shell", command=f"echo {word} > ~/echoed"),
            call("write_file", path=str(user.home / "out"), content=f"{word}\n"),
            "Done.",
        ]
        await turn(session, answer=True)
    assert (user.home / "out").read_text() == f"{word}\n"
    assert (user.home / "echoed").read_text() == f"{word}\n"


async def test_an_unknown_stand_in_replaces_no_secret(user, cloud, file):
    async with live(user) as session:
        text = re.sub(r"(?<=masked_)\w+", "a" * 16, await shown(session, cloud))
        cloud.script += [call("write_file", path="deploy.py", content=text), "Done."]
        [result] = of((await turn(session)).events, ev.ToolFinished)
    assert (result.status, file.read_bytes().decode()) == ("failed", SOURCE)
