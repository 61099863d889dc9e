"""The reference that sayso has to match: show the file and the failure, and sample a few fixes."""

import ast
import json
import re
import time

import httpx2

from .jail import shell

SAMPLES = 4
REQUEST = """\
{file}:
```python
{source}
```

The tests fail:
```
{failure}
```

Say in one sentence what the bug is. Then give the fixed function in a code block, and stop.\
"""


def run(task, folder, server, logs, deadline):
    path = folder / task.named_file
    source = path.read_text()
    failure = shell(task.check, folder).stdout[-1500:]
    request = REQUEST.format(file=path.name, source=source.strip(), failure=failure.strip())
    (logs / "request.md").write_text(request)
    for sample in range(1, SAMPLES + 1):
        # The likeliest answer first, and then enough heat for the others to differ from it.
        reply = _ask(server, request, 0.2 if sample == 1 else 0.8, deadline)
        (logs / f"reply-{sample}.md").write_text(reply)
        if time.monotonic() > deadline:
            break
        path.write_text(fixed := _apply(source, reply))
        if fixed != source and shell(task.check, folder).returncode == 0:
            break
    return reply


def _ask(server, request, temperature, deadline):
    """The reply, up to the end of its first function."""
    body = {
        "model": server.model,
        "messages": [{"role": "user", "content": request}],
        "temperature": temperature,
        "max_tokens": 512,
        "stream": True,
    }
    url, wait = f"{server.url}/chat/completions", max(deadline - time.monotonic(), 0.1)
    reply = ""
    try:
        with httpx2.stream("POST", url, json=body, timeout=wait, trust_env=False) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith("data: {"):
                    for choice in json.loads(line.removeprefix("data: "))["choices"]:
                        reply += choice["delta"].get("content") or ""
                if _fix(reply) or time.monotonic() > deadline:
                    break
    except httpx2.TimeoutException:
        pass
    return reply


def _fix(reply):
    """The first finished code block that defines a function."""
    blocks = re.findall(r"```\w*\n(.*?)```", reply, re.DOTALL)
    return next((block for block in blocks if re.search(r"^def ", block, re.MULTILINE)), "")


def _apply(source, reply):
    """Append the reply's definitions, which then override the old ones, but not its examples."""
    try:
        statements = ast.parse(_fix(reply)).body
    except SyntaxError:
        return source
    kept = ast.FunctionDef | ast.Import | ast.ImportFrom
    return source + "".join(f"\n\n{ast.unparse(s)}\n" for s in statements if isinstance(s, kept))
