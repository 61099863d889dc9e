"""How much of a 40-step, five-turn session a server reads again, for sayso and its peers.

Mocks give the replies, each with reasoning. A real llama.cpp server then reads sayso's requests in
order, with one token of output. The peers' prompts are too long for that, so every contender also
gets a figure from the server's template and tokenizer alone: the prefix shared with the last.
"""

import json
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise
from os.path import commonprefix

import anyio
import httpx2

from sayso.events import Typing
from support import responses
from support.long_session import LLAMA, chat_template
from support.model import DONE, FakeModel, delta
from support.session import live, send, turn

from .harness import CACHE, command, judge, report
from .peers import Codex, Opencode, Sayso

TURNS, STEPS = 5, 8
THOUGHT = "The next file may say more, so I will read it."

_SERVE = """
import os, sys, xllamacpp
params = xllamacpp.CommonParams()
params.model.path, params.chat_template = sys.argv[1:]
params.hostnames, params.port = ["127.0.0.1"], 0
params.use_jinja, params.n_parallel, params.n_ctx = True, 1, 8192
server = xllamacpp.Server(params)
print(server.listening_address, flush=True)
sys.stdin.read()
os._exit(0)
"""


@contextmanager
def serving():
    """The tiny model under Qwen3.6's template, which drops earlier thinking unless told not to."""
    argv = [sys.executable, "-c", _SERVE, CACHE / "tiny.gguf", chat_template("qwen3_6")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, text=True, env={"GOMP_SPINCOUNT": "3000"}, **pipes) as child:
        address = child.stdout.readline().strip()
        with httpx2.Client(base_url=address, timeout=None, trust_env=False) as client:
            yield lambda path, **body: client.post(path, json=body).raise_for_status().json()


def prompt(number):
    return f"Go on with part {number}."


def files(number):
    return [f"note{number}{step}.txt" for step in range(STEPS)]


def with_thought(made, path):
    call = {"index": 0, "id": f"call_{path[4:6]}", "function": vars(made)}
    return [delta(reasoning_content=THOUGHT), delta("tool_calls", tool_calls=[call]), DONE]


def of_sayso(user):
    """sayso's requests, with the one that warms the cache as each later prompt is typed."""

    async def session(model):
        async with live(user) as opened:
            for number in range(TURNS):
                if number:
                    model.script.append("")
                reads = (with_thought(Sayso.read(None, path), path) for path in files(number))
                model.script += [*reads, "Done."]
                if number:
                    await send(opened, Typing())
                assert (await turn(opened, prompt(number))).end.outcome == "done"

    with FakeModel() as model:
        model.routes["/props"] = LLAMA
        user.configure(agents={"local": model.agent()})
        anyio.run(session, model)
        return model.chats


def of_peer(peer, resume, step):
    with peer:
        for number in range(TURNS):
            peer.plan = [step(peer.read(path), path) for path in files(number)]
            (*argv, _), env = peer.prepare()
            command(peer.user, [*argv, *(resume if number else ()), prompt(number)], **env)
        posts = (each for each in peer.api.requests if each.body)
        return [each.json() for each in posts if b"title generator" not in each.body]


def codex_step(made, _):
    content = [{"type": "reasoning_text", "text": THOUGHT}]
    return [responses.reasoning("") | {"summary": [], "content": content}, made]


def as_chat(request):
    """A request of the Responses API, as the chat that a template takes."""
    messages, thought = [{"role": "system", "content": request.get("instructions", "")}], ""
    tools = request.get("tools", [])
    for item in request["input"]:
        text = "".join(part["text"] for part in item.get("content") or ())
        match item["type"], item.get("role"):
            case "additional_tools", _:
                tools = [tool for group in item["tools"] for tool in group.get("tools", [group])]
            case "reasoning", _:
                thought = text
            case "function_call", _:
                function = {"name": item["name"], "arguments": item["arguments"]}
                calls = [{"id": item["call_id"], "type": "function", "function": function}]
                said = {"content": "", "reasoning_content": thought, "tool_calls": calls}
                messages.append({"role": "assistant", **said})
            case "function_call_output", _:
                output = item["output"]
                text = output if isinstance(output, str) else json.dumps(output)
                messages.append({"role": "tool", "content": text, "tool_call_id": item["call_id"]})
            case "message", "developer" if len(messages) == 1:
                messages[0]["content"] += text
            case _, role:
                messages.append({"role": role if role == "assistant" else "user", "content": text})
    functions = ({"description": "", "parameters": {}} | tool for tool in tools if "name" in tool)
    return {"messages": messages, "tools": [{"type": "function", "function": f} for f in functions]}


def shared_prefixes(post, chat_list, **options):
    """For each request, its tokens and how many of them start the request before it too."""
    given = ({"messages": chat["messages"], "tools": chat["tools"]} for chat in chat_list)
    texts = (post("/apply-template", **each, chat_template_kwargs=options) for each in given)
    tokens = [[], *(post("/tokenize", content=text["prompt"])["tokens"] for text in texts)]
    shared = (commonprefix(pair) for pair in pairwise(tokens))  # noqa: RUF071, as these are no paths
    return [(len(whole), len(start)) for whole, start in zip(tokens[1:], shared, strict=True)]


def really_read(post, chat):
    given = {"messages": chat["messages"], "tools": chat["tools"]}
    timings = post("/v1/chat/completions", **given, max_tokens=1)["timings"]
    return timings["prompt_n"] + timings["cache_n"], timings["cache_n"]


def share(counts):
    return sum(cached for _, cached in counts) / sum(total for total, _ in counts)


def tell(label, counts, chat_list):
    """Report the cached share, and the tokens of each request that the next had to read again."""
    again = [max(0, before - cached) for (before, _), (_, cached) in pairwise(counts)]
    awaited = [chat.get("max_tokens") != 1 for chat in chat_list[1:]]
    waited = sum(n for n, is_awaited in zip(again, awaited, strict=True) if is_awaited)
    read = counts[0][0] + sum(total - cached for total, cached in counts[1:])
    figures = f"{share(counts[1:]):.1%} cached, {read:,} read, {sum(again):,} again"
    report(label, f"{figures}, {waited:,} of those with the person waiting")


def run(user):
    user.install("bwrap")
    subprocess.run(["git", "init", "--quiet", user.project], check=True)
    for name in (name for number in range(TURNS) for name in files(number)):
        (user.project / name).write_text("The quick brown fox jumps over the lazy dog.\n" * 3)
    chats = {
        "sayso": of_sayso(user),
        "opencode": of_peer(Opencode(user), ["--continue"], with_thought),
        "Codex": [*map(as_chat, of_peer(Codex(user), ["resume", "--last"], codex_step))],
    }
    with serving() as post:
        for keeps, how in ((False, "dropped"), (True, "kept")):
            for name, sent in chats.items():
                assert sum(chat.get("max_tokens") != 1 for chat in sent) == TURNS * (STEPS + 1)
                assert str(sent[-1]).count("quick brown fox") == 3 * TURNS * STEPS, "a read failed"
                counts = shared_prefixes(post, sent, preserve_thinking=keeps)
                tell(f"{name}, thinking {how}, by shared prefix", counts, sent)
        counts = [really_read(post, chat) for chat in chats["sayso"]]
    tell("sayso, thinking dropped, read by the server", counts, chats["sayso"])
    judge("Percent cached after the first request", 100 * share(counts[1:]), at_least=95)
