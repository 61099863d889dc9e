"""The model's server, and its own count of tokens, which is the same for every contender."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

import httpx2


class Tokens(NamedTuple):
    read: int
    cached: int
    """Prompt tokens that the server did not have to read again."""
    written: int

    def since(self, earlier):
        return Tokens(*(now - then for now, then in zip(self, earlier, strict=True)))


class Server:
    """A llama.cpp server that has its metrics on."""

    def __init__(self, url):
        self.origin = url.rstrip("/").removesuffix("/v1")
        self.url = f"{self.origin}/v1"
        self.model = self._get("/v1/models").json()["data"][0]["id"]

    def tokens(self):
        """The totals so far, once the server has wound up any request that was abandoned."""
        while (metrics := self._metrics())["requests_processing"]:
            time.sleep(0.1)
        names = ("prompt_tokens_total", "prompt_tokens_cached_total", "tokens_predicted_total")
        return Tokens(*(round(metrics[name]) for name in names))

    def _metrics(self):
        lines = self._get("/metrics").text.splitlines()
        pairs = (line.rsplit(maxsplit=1) for line in lines if line.startswith("llamacpp:"))
        return {name.removeprefix("llamacpp:"): float(value) for name, value in pairs}

    def _get(self, path):
        # It answers only between batches, and a batch can take minutes.
        return httpx2.get(self.origin + path, timeout=None, trust_env=False).raise_for_status()


@contextmanager
def serving(model, log):
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [sys.executable, "-m", __name__, model],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as child,
    ):
        if not (address := child.stdout.readline().strip()):
            sys.exit(f"Cannot load the model {model}. See {log}.")
        yield Server(address)


def _serve_until_stdin_ends(model):
    import xllamacpp

    from sayso.engines.embedded.child import speculate

    params = xllamacpp.CommonParams()
    params.model.path = model
    speculate(params)
    params.hostnames, params.port = ["127.0.0.1"], 0
    params.use_jinja = params.endpoint_metrics = True
    params.default_template_kwargs = {"enable_thinking": "false"}
    params.n_parallel = 1
    params.n_ctx = 16_384
    params.cache_ram_mib = 1024  # As in the embedded engine.
    server = xllamacpp.Server(params)
    print(server.listening_address, flush=True)
    sys.stdin.read()
    os._exit(0)  # An orderly exit would wait for the batch in hand.


if __name__ == "__main__":
    _serve_until_stdin_ends(sys.argv[1])
