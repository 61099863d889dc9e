"""The program that serves one model. It imports nothing of sayso's.

It reads its settings as a line of JSON from stdin, where no other user can see the key, and writes
its address to stdout once the model is loaded. It lives until stdin ends, which is when sayso does.
"""

import json
import os
import re
import signal
import sys
from importlib import import_module
from typing import Any, Final

_HEADER_BYTES: Final = 65_536
"""The start of a GGUF file, where the keys of its architecture stand."""


def speculate(params: Any) -> None:
    """Have llama.cpp guess the next tokens from the prompt, which an edit mostly repeats.

    On a CPU a wrong guess costs almost as much as it could have saved, so the guesses are short.
    """
    kinds, speculation = import_module("xllamacpp").common_speculative_type, params.speculative
    speculation.types = [kinds.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE]
    speculation.ngram_simple.size_n, speculation.ngram_simple.size_m = 3, 8


def tune(params: Any, header: bytes) -> None:
    """Fit the server's defaults to the architecture that a GGUF file's header names."""
    # A recurrent layer cannot step back, so each wrong guess would restore a checkpoint.
    if not re.search(rb"\.(ssm|shortconv|wkv)\.", header):
        speculate(params)
    if re.search(rb"qwen35\w*\.block_count", header):  # Its makers' sampling for code.
        params.sampling.temp, params.sampling.top_p, params.sampling.top_k = 0.6, 0.95, 20


def share_the_cores() -> None:
    """Make llama.cpp's idle threads sleep soon. OpenMP reads this setting when it is loaded.

    The threads meet hundreds of times for each token, and by default spin for milliseconds. Beside
    a build or a second model, they would spin on the very core that the late one needs.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    # A process and not a thread, which could not run while the library loads the model.
    if os.fork() == 0:
        os.close(sys.stdout.fileno())
        sys.stdin.read()
        os.killpg(0, signal.SIGKILL)

    answer = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    share_the_cores()
    xllamacpp = import_module("xllamacpp")  # It has no complete types.
    params = xllamacpp.CommonParams()
    params.model.path = settings["file"]
    params.hostnames, params.port = ["127.0.0.1"], 0
    params.api_keys = [settings["key"]]
    params.ui = params.endpoint_slots = False
    params.cache_ram_mib = 1024  # For earlier conversations. The default would take 8 GB.
    params.use_jinja = True
    params.n_parallel = 1
    params.n_ctx = settings["context_tokens"]
    with open(settings["file"], "rb") as model:  # noqa: PTH123
        tune(params, model.read(_HEADER_BYTES))

    server = xllamacpp.Server(params)
    print(server.listening_address, file=answer, flush=True)
    os.wait()


if __name__ == "__main__":
    main()
