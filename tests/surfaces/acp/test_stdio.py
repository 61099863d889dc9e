import json
import signal

import pytest

from sayso import events as ev
from support.editor import Editor
from support.session import of, stored


def test_it_answers_what_was_piped_in_with_no_config_and_nothing_but_protocol(user):
    (user.data / "config.toml").write_text("not toml")
    initialize = {
        "jsonrpc": "2.0",
        "id": 0,
        "method": "initialize",
        "params": {"protocolVersion": 9},
    }
    ran = user.run("acp", input=f"junk\r\n{json.dumps(initialize)}")
    error, response = map(json.loads, ran.stdout.splitlines())
    assert (error["id"], error["error"]["code"]) == (None, -32700)
    assert response["result"]["protocolVersion"] == 1
    assert (ran.returncode, ran.stderr) == (0, "")


@pytest.mark.real
@pytest.mark.parametrize(("stop", "code"), [(None, 0), (signal.SIGTERM, 0), (signal.SIGINT, 130)])
async def test_every_way_to_stop_closes_each_session(user, configure, cloud, capfd, stop, code):
    async with Editor(user) as editor:
        sessions = [await editor.new(), await editor.new()]
        prompts = [editor.prompt(session, "/escalate help") for session in sessions]
        await editor.until(lambda: len(editor.updates("tool_call")) == 2)
        if stop:
            editor.process.send_signal(stop)
        else:
            editor.process.stdin.close()
        assert [await prompt for prompt in prompts] == ["cancelled", "cancelled"]
        assert await editor.process.wait() == code
    for session in sessions:
        events = stored(session)
        assert of(events, ev.PermissionDenied)[0].reason == "cancelled"
        assert events[-1].outcome == "cancelled"
    assert cloud.requests == []
    assert "Traceback" not in capfd.readouterr().err
