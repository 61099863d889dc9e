"""The embedded model's speed on idle cores, and beside a program that keeps one busy."""

import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

import anyio
import httpx2

from sayso.config import EmbeddedAgent
from sayso.engines.embedded.engine import ModelProcess

from .harness import CACHE, interleaved, report

SETTINGS = {"sayso": {}, "OpenMP's default": {"GOMP_SPINCOUNT": "300000"}}
REQUEST = {
    "messages": [{"role": "user", "content": "Write a long story about a fox."}],
    "max_tokens": 12,
    "temperature": 0,
}


def _tokens_a_second(url, key):
    headers = {"Authorization": f"Bearer {key}"}
    reply = httpx2.post(f"{url}/chat/completions", json=REQUEST, headers=headers, timeout=None)
    return reply.raise_for_status().json()["timings"]["predicted_per_second"]


@contextmanager
def _busy_core():
    # In a session of its own, as in another terminal: Linux shares the cores out by session.
    argv = ["sh", "-c", "while kill -0 $PPID; do :; done"]
    with subprocess.Popen(argv, start_new_session=True) as loop:
        try:
            yield
        finally:
            loop.kill()


def _compare(user, model):
    with ExitStack() as stack:
        contenders = {}
        for name, setting in SETTINGS.items():
            child = ModelProcess(model, EmbeddedAgent(model=str(model)), user.env | setting)
            stack.callback(child.stop)
            url = anyio.run(child.url, lambda: None)
            contenders[name] = partial(_tokens_a_second, url, child.key)
        idle = interleaved(contenders, 15)
        with _busy_core():
            busy = interleaved(contenders, 3)
    for load, speeds in {"idle": idle, "one core busy": busy}.items():
        ours, default = speeds.values()
        text = f"{ours:.1f} tokens a second, to {default:.1f} by OpenMP's default"
        report(f"{model.name}, {load}", f"{text}: {ours / default:.2f}")


def run(user):
    for model in sorted(CACHE.glob("*.gguf")):
        _compare(user, model)
