"""Real ACP clients drive the installed `sayso acp`, and the official schema judges its frames."""

import json
import shlex
import subprocess

import acp
import pytest
from jsonschema import Draft202012Validator, ValidationError

from support.editor import Editor
from support.model import DONE, call, delta
from support.user import SAYSO

pytestmark = pytest.mark.real


@pytest.fixture
def validate(program):
    """Check an agent's frames, and return what kinds there were.

    The schema's root lets any method carry anything, so each frame also meets its own definition.
    """
    path = program("acp-schema/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json")
    schema = json.loads(path.read_text())
    names = {
        (definition["x-method"], name.endswith("Response")): name
        for name, definition in schema["$defs"].items()
        if "x-method" in definition
    }

    def check(value, name):
        Draft202012Validator({"$defs": schema["$defs"], "$ref": f"#/$defs/{name}"}).validate(value)

    def validate(frames, from_client=()):
        asked = {frame.get("id"): frame["method"] for frame in from_client if "method" in frame}
        kinds = set()
        for frame in frames:
            Draft202012Validator(schema).validate(frame)
            if "method" in frame:
                check(frame["params"], names[frame["method"], False])
                kinds.add(frame["params"].get("update", {}).get("sessionUpdate", frame["method"]))
            elif "error" in frame:
                check(frame["error"], "Error")
                kinds.add("error")
            else:
                check(frame["result"], names[asked[frame["id"]], True])
                kinds.add(asked[frame["id"]])
        return kinds

    return validate


@pytest.fixture(autouse=True)
def project(user, model, cloud):
    agents = {"local": model.agent(), "big": cloud.agent(egress="cloud", consent="ask")}
    user.configure(agents=agents, escalation_agent="big")
    (user.project / "calc.py").write_text("total = 1 - 2\n")
    model.script = [
        call("edit_file", path="calc.py", old="-", new="+"),
        call("shell", command="touch ran"),
        [delta(reasoning_content="A sign."), delta("stop", content="Fixed the sign."), DONE],
    ]


@pytest.fixture
def acpx(user, program, validate):
    """Run acpx, and validate all that passed between it and sayso."""
    command = program("acpx/bin/acpx")
    (user.bin / "node").symlink_to(program("node/bin/node"))
    sent, received = user.home / "to-sayso", user.home / "from-sayso"
    # The whole exchange is recorded, since acpx prints only a part.
    (user.bin / "tee").symlink_to("/usr/bin/tee")
    tapped = ["sh", "-c", 'tee "$1" | "$0" acp | tee "$2"', SAYSO, str(sent), str(received)]

    def run(*args):
        ran = subprocess.run(
            [command, "--agent", shlex.join(tapped), *args],
            input="",
            cwd=user.project,
            env=user.env,
            capture_output=True,
            text=True,
            timeout=60,
        )
        frames = [
            list(map(json.loads, path.read_bytes().splitlines())) for path in (received, sent)
        ]
        assert {"initialize", "session/new", "session/prompt"} <= validate(*frames), ran.stderr
        return ran

    return run


def decisions(user):
    kinds = ("permission_approved", "permission_denied")
    return [(e["type"], e["surface"], e["client"]) for e in user.events() if e["type"] in kinds]


def test_acpx_sees_an_edit_and_approves_a_command(acpx, user):
    ran = acpx("--approve-all", "exec", "fix the sum")
    assert ran.returncode == 0, ran.stderr
    assert "Fixed the sign." in ran.stdout
    assert user.files() == {"calc.py": b"total = 1 + 2\n", "ran": b""}
    assert decisions(user) == [("permission_approved", "acp", "acpx")]


def test_acpx_does_not_take_a_read_outside_the_workspace_for_a_safe_one(acpx, user, model):
    (user.home / "diary").write_text("my own words")
    model.script = [call("read_file", path=str(user.home / "diary"))]
    acpx("--approve-reads", "exec", "read my diary")
    assert decisions(user) == [("permission_denied", "acp", "acpx")]
    assert "my own words" not in str(model.chats)


@pytest.mark.parametrize("allowed", [True, False])
def test_acpx_approves_egress_only_if_it_may(acpx, user, cloud, allowed):
    with (user.data / "config.toml").open("a") as config:
        config.write(f"[acp]\nmay_approve_egress = {json.dumps(allowed)}\n")
    acpx("--approve-all", "exec", "/escalate help")
    assert bool(cloud.requests) == allowed
    assert decisions(user) == [(f"permission_{'approved' if allowed else 'denied'}", "acp", "acpx")]


async def test_the_python_sdk_drives_every_method(user, cloud, validate):
    async with Editor(user) as editor:
        session = await editor.new()
        prompt = editor.prompt(session, "fix the sum")
        (await editor.question()).answer(True)
        assert await prompt == "end_turn"

        await editor.agent.set_config_option("routing", session, "escalation")
        prompt = editor.prompt(session, "now the hard part")
        dialog = await editor.question()
        await editor.cancel(session)
        await dialog.withdrawn()
        assert await prompt == "cancelled"

        [listed] = (await editor.agent.list_sessions()).sessions
        for take_up in (editor.load, editor.resume):
            await editor.agent.close_session(session_id=session)
            await take_up(listed.session_id)
        with pytest.raises(acp.RequestError):
            await editor.load("last")

    assert user.files() == {"calc.py": b"total = 1 + 2\n", "ran": b""}
    assert cloud.requests == []
    methods = "new load resume list close prompt set_config_option request_permission"
    assert validate(editor.frames, editor.sent) == {
        *(f"session/{method}" for method in methods.split()),
        *(f"{kind}_chunk" for kind in ("user_message", "agent_message", "agent_thought")),
        *(f"{kind}_update" for kind in ("tool_call", "available_commands", "config_option")),
        *("initialize", "tool_call", "$/cancel_request", "error"),
    }


def test_the_schema_rejects_a_wrong_frame(validate):
    def update(**fields):
        params = {"sessionId": "s", "update": {"sessionUpdate": "tool_call", **fields}}
        return {"jsonrpc": "2.0", "method": "session/update", "params": params}

    def stopped(reason):
        return {"jsonrpc": "2.0", "id": 1, "result": {"stopReason": reason}}

    asked = [{"id": 1, "method": "session/prompt"}]
    assert validate([update(toolCallId="1", title="t"), stopped("end_turn")], asked)
    for wrong in (
        update(toolCallId="1"),
        update(toolCallId="1", title="t", kind="x"),
        stopped("x"),
    ):
        with pytest.raises(ValidationError):
            validate([wrong], asked)


@pytest.mark.parametrize("can", [{"auth": {"terminal": True}}, {"_meta": {"terminal-auth": True}}])
def test_an_editor_with_a_terminal_is_offered_a_set_up_that_runs(user, validate, can):
    params = {"protocolVersion": 1, "clientCapabilities": can}
    asked = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    answer = json.loads(user.run("acp", input=f"{json.dumps(asked)}\n").stdout)
    assert validate([answer], [asked]) == {"initialize"}

    method = answer["result"]["authMethods"][-1]
    assert (method.get("type") == "terminal") == ("auth" in can)
    run = method.get("_meta", {}).get("terminal-auth")
    command = [run["command"], *run["args"]] if run else [SAYSO, "acp", *method["args"]]
    (user.data / "config.toml").unlink()
    for _ in range(2):  # Only 0 counts as success, also once there is a config.
        subprocess.run(command, env=user.env, input=b"", check=True, timeout=30)
        assert (user.data / "config.toml").exists()
