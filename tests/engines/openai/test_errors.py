import anyio
import httpx2
import pytest

from sayso import events as ev
from sayso.config import OpenAIAgent
from sayso.core.routing.endings import Done, Failed
from sayso.engines.openai import Timeouts, errors
from sayso.engines.openai.server import ModelServer
from support.host import run_engine
from support.http import Response
from support.model import DONE, call, counted, delta, error
from support.session import live, of, turn

UNPARSED = "error parsing tool call: raw='{context window', err=invalid character"
SLIPS = [
    error(500, UNPARSED),
    error(500, "Failed to parse input at pos 12"),
    error(400, "Adjust your prompt", code="tool_use_failed"),
    [delta(content="Let me look."), {"error": {"message": UNPARSED}}],
    [delta(reasoning="hm"), delta(role="assistant", content="")],
    [delta(content="") | {"system_fingerprint": "fp_ollama"}, DONE],
    [delta("MALFORMED_FUNCTION_CALL"), DONE],
]


@pytest.fixture
def pauses(monkeypatch):
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    return taken


@pytest.mark.parametrize("slip", SLIPS)
async def test_the_model_is_told_of_a_slip_and_the_third_in_a_row_is_stuck(play, model, slip):
    ending = await play(slip, slip, call("read_file", path="."), slip, slip, slip)
    assert (ending.cause, len(model.chats)) == ("stuck", 6)
    assert "could not be parsed" in model.chats[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    "refusal",
    [
        error(429, "No more", type="insufficient_quota"),
        error(429, "You exceeded your current quota, please check your plan"),
        error(402, "Pay"),
        error(500, "Insufficient Balance"),
    ],
)
async def test_a_spent_account_is_an_error_at_once(play, model, refusal):
    ending = await play(refusal)
    assert (ending, len(model.chats)) == (Failed(ending.message), 1)
    assert "Add credit" in ending.message


@pytest.mark.parametrize("busy", [529, error(503, "The model is overloaded")])
async def test_an_overload_gets_patient_retries(play, pauses, busy):
    assert await play(*[busy] * 5, timeouts=Timeouts()) == Done()
    assert sum(pauses) == 30


async def test_retry_after_is_waited_for_visibly(play, host, pauses):
    assert await play(Response(429, "", {"Retry-After": "20"}), timeouts=Timeouts()) == Done()
    assert pauses == [20]
    assert "Waiting 20 s" in host.recorded(ev.Warned)[0].text


@pytest.mark.parametrize(
    ("given", "pause"),
    [
        ("1.5", 1.5),
        ("Thu, 01 Jan 2026 00:00:30 GMT", 30),
        ("Mon, 01 Jan 2001 00:00:00 GMT", 0),
        ("soon", 0),
        ("-1", 0),
    ],
)
def test_the_forms_of_retry_after(given, pause):
    headers = httpx2.Headers({"Retry-After": given, "Date": "Thu, 01 Jan 2026 00:00:00 GMT"})
    assert errors.pause_asked(headers) == pause


async def test_too_long_a_wait_is_declined_at_once(play, pauses):
    ending = await play(Response(429, "", {"Retry-After": "3600"}), timeouts=Timeouts())
    assert (ending.cause, "3,600 s" in ending.reason, pauses) == ("rate_limited", True, [])


async def test_a_router_with_no_endpoint_for_tools_gets_text_calls(explore, model):
    assert await explore(error(404, "No endpoints found that support tool use.")) == Done()
    assert ["tools" in chat for chat in model.chats] == [True, False]


@pytest.mark.parametrize(
    ("complaint", "field"),
    [
        (
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'",
            "max_completion_tokens",
        ),
        ("Unknown parameter: 'chat_template_kwargs'", "reasoning_effort"),
    ],
)
async def test_a_setting_is_put_in_the_servers_own_words(play, model, complaint, field):
    assert await play(error(400, complaint), reply_tokens=9, thinking=False) == Done()
    assert [field in chat for chat in model.chats] == [False, True]


def test_an_untrusted_certificate_is_named():
    server = ModelServer(OpenAIAgent(url="https://127.0.0.1/v1", model="m"), Timeouts())
    cause = httpx2.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED] self-signed certificate")
    message = errors.from_exception(server, cause).message
    assert ("SSL_CERT_FILE" in message, "Start the server" in message) == (True, False)


async def test_https_to_a_plain_server_is_named(engine, model, host):
    agent = engine(url=model.url.replace("http", "https"), egress="local")
    assert "takes https" in (await run_engine(agent, "go", host)).message


@pytest.mark.parametrize(
    ("cost", "counts"), [(3.5, 3.5), ({"total_cost": 2}, 2), (-1, None), ("?", None)]
)
async def test_a_reported_cost_counts_toward_the_limit(user, cloud, cost, counts):
    user.configure(agents={"local": cloud.agent(egress="cloud")}, max_cost_usd=1)
    cloud.script.append(counted("ok", 100, cost=cost))
    async with live(user) as session:
        seen = await turn(session)
    assert of(seen.events, ev.UsageReported)[0].cost_usd == counts
    assert bool(of(seen.events, ev.GrantsEnded)) == bool(counts)


async def test_a_reply_that_is_cut_before_its_cost_counts_as_reaching_the_limit(user, cloud):
    user.configure(agents={"local": cloud.agent(egress="cloud")}, max_cost_usd=1)
    look = '{"name":"read_file","arguments":{"path":"."}}'
    cloud.script += [counted(look, 100, cost=0.01), [delta(content="half")]]
    async with live(user) as session:
        seen = await turn(session)
    assert [event.cause for event in of(seen.events, ev.GrantsEnded)] == ["cost"]
