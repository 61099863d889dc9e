"""The limits that the docs state, on the installed command: floods, and input that just fits.

Every process runs under a cap on its memory, and endless input is far more than that cap. With
`-rP`, pytest shows each peak.
"""

import gzip
import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import chain, count, repeat
from typing import NamedTuple

import pytest

from sayso import events as ev
from sayso.config import find_home
from sayso.core.request_bodies import MAX_BODY_BYTES, zstd
from sayso.session.attach.ends import attach
from sayso.session.attach.socket import socket_path
from sayso.surfaces.share import share
from support.http import FakeServer, Response
from support.model import call, delta
from support.session import live, of, script, stored
from support.user import SAYSO

pytestmark = pytest.mark.real

MB = 1_000_000
CAP = 512 * MB
FLOOD_MB = 700
FRAME = 64 * MB
# A child's peak starts at its parent's size, so a small parent stands between it and pytest.
CAPPED = f"""
import os, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({CAP}, {CAP}))
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\npeak {{usage.ru_maxrss * 1024 // {MB}}} MB", file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@contextmanager
def capped(user, *args, stdin=subprocess.PIPE):
    errors = user.home / "stderr"
    with (
        errors.open("wb") as stderr,
        subprocess.Popen(
            [sys.executable, "-S", "-c", CAPPED, SAYSO, *map(str, args)],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=user.project,
            env=user.env,
            pipesize=MB,
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
            process.communicate(timeout=60)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, 9)
    said = errors.read_text()
    print(said.splitlines()[-1])
    assert "Traceback" not in said
    assert "MemoryError" not in said


class Ran(NamedTuple):
    outcome: str
    text: str
    message: str


def run(user, prompt="go", stdin=os.devnull):
    with open(stdin, "rb") as source, capped(user, "run", prompt, "--json", stdin=source) as sayso:  # noqa: PTH123
        result = json.load(sayso.stdout)
    assert (sayso.returncode == 0) == (result["outcome"] == "done")
    return Ran(*(result[field] for field in Ran._fields))


def padded(size, **frame):
    """A line of JSON that has exactly that size before its newline."""
    return json.dumps(frame | {"pad": ""}).encode()[:-2].ljust(size - 2, b"x") + b'"}\n'


def flood(piece=b"x"):
    return repeat(piece * (MB // len(piece)), FLOOD_MB)


def reply_to(id, lines):
    return next(frame for frame in map(json.loads, lines) if frame.get("id", "none") == id)


# Prompts and configs


def test_a_prompt_of_8_mb_arrives_whole(user):
    user.install("wc")
    user.configure(agents={"local": script("wc -c")})
    (prompt := user.home / "prompt").write_text("word " * (8 * MB // 5))
    ran = run(user, "-", prompt)
    assert ran.outcome == "done"
    assert int(ran.text) >= 8 * MB - 1


def test_an_endless_prompt_is_refused(user):
    user.configure(agents={"local": script("touch started")})
    assert "8 MB" in run(user, "-", "/dev/zero").message
    assert user.files() == {}


def test_a_config_may_have_1_mb(user):
    user.configure(agents={"local": script("echo hi")})
    config = user.data / "config.toml"
    config.write_text(config.read_text().ljust(MB, "#"))
    assert run(user).text == "hi"
    os.truncate(config, 10_000 * MB)
    assert "limit of 1 MB" in run(user).message


# Frames

GREETING = {"method": "initialize", "params": {"protocolVersion": 1}}


def test_an_acp_frame_may_have_64_mb_and_an_endless_one_is_skipped(user):
    with capped(user, "acp") as sayso:
        sayso.stdin.write(padded(FRAME, id=1, **GREETING))
        sayso.stdin.flush()
        assert "result" in reply_to(1, sayso.stdout)
        sayso.stdin.writelines([b'{"id":2,"method":"', *flood()])
        assert "64 MB" in reply_to(2, sayso.stdout)["error"]["message"]
        sayso.stdin.write(b"\n" + padded(0, id=3, **GREETING))
        sayso.stdin.flush()
        assert "result" in reply_to(3, sayso.stdout)


def test_an_acp_frame_with_too_many_values_fails_alone(user):
    with capped(user, "acp") as sayso:
        sayso.stdin.write(b"[" + b'"ab",' * (12 * MB) + b"0]\n" + padded(0, id=1, **GREETING))
        sayso.stdin.flush()
        assert "Send less" in reply_to(None, sayso.stdout)["error"]["message"]
        assert "result" in reply_to(1, sayso.stdout)


def test_an_acp_client_that_asks_and_never_reads_is_made_to_wait(user):
    request = json.dumps({"id": "x" * MB, "method": "unknown"}).encode() + b"\n"
    ours, theirs = socket.socketpair()
    with ours, theirs, capped(user, "acp", stdin=theirs) as sayso:
        ours.sendall(padded(0, id=1, **GREETING))
        assert "result" in reply_to(1, sayso.stdout)
        ours.settimeout(2)
        with pytest.raises(TimeoutError):
            list(map(ours.sendall, repeat(request, FLOOD_MB)))
        ours.close()
        assert b"not supported" in sayso.stdout.readline()


async def test_a_guest_keeps_its_link_after_a_paste_past_64_mb(user):
    user.configure(agents={"local": script("true")})
    async with (
        live(user) as session,
        share(session, find_home(), answers=True),
        attach(find_home(), session.id, ev.SurfaceInfo("tui")) as guest,
    ):
        assert "64 MB" in (await guest.send(ev.Prompt("x" * FRAME))).message
        assert (await guest.send(ev.Query("grants"))).ok


def test_a_frame_on_the_socket_may_have_64_mb(user):
    user.configure(agents={"local": script("true")})
    query = {"type": "call", "id": 1, "command": {"type": "query", "topic": "grants"}}

    def visit(id, pieces):
        with socket.socket(socket.AF_UNIX) as guest:
            guest.connect(str(socket_path(find_home(), session)))
            with suppress(ConnectionError):
                for piece in chain([b'{"type": "hello", "info": {"name": "guest"}}\n'], pieces):
                    guest.sendall(piece)
            with guest.makefile("rb") as lines:
                return reply_to(id, lines)["receipt"]

    with capped(user, "acp") as sayso:
        sayso.stdin.write(padded(0, id=1, method="session/new", params={"cwd": str(user.project)}))
        sayso.stdin.flush()
        session = reply_to(1, sayso.stdout)["result"]["sessionId"]
        assert "64 MB" in visit(0, flood())["message"]
        assert visit(1, [padded(FRAME, **query)])["ok"]


# What each engine says once it has started: an unknown frame, which is padded, and then its end.
SCRIPTS = {
    "claude": """
big(type="unknown")
say(type="result", subtype="success", is_error=False, result="ok", session_id="s")
""",
    "codex": """
big(type="unknown")
say(type="item.completed", item={"id": "1", "type": "agent_message", "text": "ok"})
say(type="turn.completed")
""",
    "acp": """
big(method="unknown")
for request in map(json.loads, sys.stdin):
    say(id=request["id"], result={"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"})
""",
}
PRELUDE = """
import json, sys
if "--version" in sys.argv:
    sys.exit(print("9.9.9"))
def say(**frame):
    print(json.dumps(frame), flush=True)
def big(**frame):
    print(json.dumps(frame)[:-1], end=', "pad": "')
    for _ in range({kilobytes}):
        print("x" * 1000, end="")
    print('"}}', flush=True)
"""


def engine(user, kind, kilobytes, source=None):
    program = user.program("fake", PRELUDE.format(kilobytes=kilobytes) + (source or SCRIPTS[kind]))
    user.configure(agents={"local": {"kind": kind, "command": [program]}})


@pytest.mark.parametrize("kind", SCRIPTS)
def test_an_engine_may_send_a_frame_of_nearly_64_mb(user, kind):
    engine(user, kind, 63_999)
    assert run(user).outcome == "done"


@pytest.mark.parametrize("kind", SCRIPTS)
def test_an_engine_that_never_ends_its_frame_is_stopped(user, kind):
    engine(user, kind, 10**12)
    ran = run(user)
    assert ran.outcome != "done"
    assert "64" in ran.message


CHATTERS = """
update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "x" * 10**5}}
for request in map(json.loads, sys.stdin):
    while request["method"] == "session/prompt":
        say(method="session/update", params={"sessionId": "s", "update": update})
    say(id=request["id"], result={"protocolVersion": 1, "sessionId": "s"})
"""


def test_an_acp_engine_that_never_stops_talking_is_stopped(user):
    engine(user, "acp", 0, CHATTERS)
    assert "without end" in run(user).message


# A model's server

STREAM = {"Content-Type": "text/event-stream"}


def event(**fields):
    return f"data: {json.dumps(delta(**fields))}\n\n".encode()


def packed_flood():
    return gzip.compress(b"x" * 10_000_000) * 70


def endless_calls():
    return (event(tool_calls=[{"index": n, "function": {"name": "f"}}]) for n in count())


@pytest.mark.parametrize(
    ("status", "body", "headers", "said"),
    [
        pytest.param(
            200, lambda: repeat(event(content="word " * 200)), STREAM, "without end", id="words"
        ),
        pytest.param(
            200, lambda: repeat(event(content="\n" * 200)), STREAM, "without end", id="blanks"
        ),
        pytest.param(200, endless_calls, STREAM, "without end", id="calls"),
        pytest.param(200, flood, STREAM, "64", id="one event"),
        pytest.param(200, flood, {}, "64.0 MB", id="not streamed"),
        pytest.param(200, packed_flood, {"Content-Encoding": "gzip"}, "64.0 MB", id="compressed"),
        pytest.param(500, flood, STREAM, "64.0 MB", id="an error"),
    ],
)
def test_an_endless_reply_is_stopped(user, model, status, body, headers, said):
    user.configure(agents={"local": model.agent()})
    model.script += [lambda _: Response(status, body(), headers)] * 9
    ran = run(user)
    assert ran.outcome != "done"
    assert said in ran.message


def test_an_endless_answer_to_a_probe_is_dropped(user, model):
    user.configure(agents={"local": model.agent()})
    model.routes["/props"] = Response(200, flood(), STREAM)
    assert run(user).text == "ok"
    assert "/props" in [request.path for request in model.requests]


# Output and files


def printing(user, size):
    user.install("yes")
    user.install("head")
    return f"echo first; yes {'x' * 99} | head -c {size}; echo last"


@pytest.mark.parametrize("size", [MB - 100, FLOOD_MB * MB])
def test_an_engines_output_is_cut_past_1_mb(user, size):
    user.configure(agents={"local": script(printing(user, size))})
    text = run(user).text
    assert (text[:5], text[-4:]) == ("first", "last")
    assert ("bytes cut" in text) == (size > MB)
    assert MB - 100 < len(text) < MB + 100


def used(user, model, *calls):
    user.configure(agents={"local": model.agent()})
    model.script += calls
    assert run(user).outcome == "done"
    return of(stored(), ev.ToolFinished)


def test_a_tools_output_is_cut_past_1_mb(user, model):
    user.install("bwrap")
    fits = printing(user, MB - 100)
    floods = fits.replace(str(MB - 100), str(FLOOD_MB * MB))
    whole, cut = used(user, model, call("shell", command=fits), call("shell", command=floods))
    assert whole.output.count("x" * 99) == MB // 100 - 1
    assert "bytes cut" in cut.output
    assert "first" in cut.output[:100]
    assert "last" in cut.output[-100:]
    assert len(cut.output) < MB + 200


def test_a_file_is_searched_and_edited_up_to_20_mb(user, model):
    for name in ("fits", "huge"):
        (user.project / name).write_text("needle\n".ljust(20 * MB, "x"))
    os.truncate(user.project / "huge", FLOOD_MB * MB)
    edits = (call("edit_file", path=name, old="needle", new="thread") for name in ("fits", "huge"))
    found, _, refused, read = used(
        user, model, call("search", pattern="needle"), *edits, call("read_file", path="huge")
    )
    assert "fits" in found.output
    assert "huge" not in found.output
    assert (user.project / "fits").read_text().startswith("thread\n")
    assert "over 20.0 MB" in refused.output
    assert "needle" in read.output


def test_an_endless_line_of_an_export_is_refused(user):
    (path := user.project / "export.jsonl").touch()
    os.truncate(path, 10_000 * MB)
    with capped(user, "replay", "verify", path) as sayso:
        assert b"longer than 64,000,000 bytes" in sayso.stdout.read()
    assert sayso.returncode == 1


# The relay


class Sink(FakeServer):
    def respond(self, request):
        return Response(200, "")


def upload(user, *sources, options=""):
    """What a confined program is answered for each body, which it sends all at once."""
    for name in ("bwrap", "curl", "head", "tr"):
        user.install(name)
    with Sink() as sink:
        curl = f"curl -so /dev/null -w '%{{http_code}} ' -T - {options} {sink.origin}/up"
        line = "".join(f"{source} | {curl} & " for source in sources) + "wait"
        user.configure(
            agents={"local": script(line, egress="cloud", hosts=[f"127.0.0.1:{sink.port}"])}
        )
        return run(user).text.split(), [len(request.body) for request in sink.requests]


def letters(size):
    return f"head -c {size} /dev/zero | tr '\\0' x"


def test_the_relay_takes_a_body_just_under_its_limit(user):
    assert upload(user, letters(MAX_BODY_BYTES)) == (["200"], [MAX_BODY_BYTES])


def test_the_relay_refuses_floods(user):
    answers, arrived = upload(user, *[letters(FLOOD_MB * MB)] * 4)
    assert ("200" in answers, arrived) == (False, [])


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress], ids=["gzip", "zstd"])
@pytest.mark.parametrize(("excess", "answer"), [(0, "200"), (100 * MB, "415")])
def test_the_limit_is_on_what_a_body_unpacks_to(user, compress, excess, answer):
    (user.project / "body").write_bytes(compress(b"x" * (MAX_BODY_BYTES - 1 + excess)))
    encoding = "gzip" if compress is gzip.compress else "zstd"
    answers, arrived = upload(user, *["cat body"] * 6, options=f"-H 'Content-Encoding: {encoding}'")
    assert (answers, len(arrived)) == ([answer] * 6, 6 * (answer == "200"))


def test_a_body_of_countless_tiny_values_is_refused(user):
    (user.project / "body").write_bytes(
        gzip.compress(b'["\\n"' + b",[]" * (MAX_BODY_BYTES // 4) + b"]")
    )
    answers, _ = upload(user, "cat body", options="-H 'Content-Encoding: gzip'")
    assert answers == ["415"]
