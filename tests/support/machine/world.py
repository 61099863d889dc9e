"""The receiving end: every agent's server, and a Claude Code that passes its prompt to one.

A URL's path says whose it is. Each chat request is held until the machine replies, so that a step
can fall in the middle of an attempt.
"""

import json
from contextlib import ExitStack
from dataclasses import dataclass, field
from queue import SimpleQueue

from support import claude
from support.http import FakeServer, Response
from support.model import DONE, call, chunks, dead_url, delta, error

from .authority import Site

SECRETS = {".env": "hunter2-of-the-env", "deploy.key": "hunter3-of-the-key"}
COST_USD = 0.25
ADDRESSES = ["one-a", "one-b", "one-c", "two-a", "dead"]
"""A server and a path on it. A move between paths alone leaves the destination's name as it was."""

# Bash, since it starts ten times faster than Python.
_CLAUDE = r"""#!{bash}
[[ $1 == --version ]] && exit
LC_ALL=C
read -r frame || exit
exec 3<>/dev/tcp/127.0.0.1/{port}
printf 'POST /claude/program/path/ HTTP/1.0\r\nContent-Length: %d\r\n\r\n' ${{#frame}} >&3
printf %s "$frame" >&3
while read -r line; do [[ $line == '{{'* ]] && printf '%s\n' "$line"; done <&3
"""


@dataclass
class Arrival:
    agent: str
    site: Site
    off_machine: bool
    text: str
    is_probe: bool
    logged: list = field(default_factory=list)
    """The turn's events that were on disk when it came."""
    response: SimpleQueue = field(default_factory=SimpleQueue)

    def reply(self, kind):
        self.response.put(_frames(kind) if self.site.nature == "program" else _completion(kind))

    def drop(self):
        self.response.put(None)


class World(ExitStack):
    def __init__(self, user):
        super().__init__()
        self.user = user
        self.forwarding = set()
        """The agents whose loopback servers are gateways just now."""
        self.on_arrival = None
        self._servers = {name: self.enter_context(_Server(self)) for name in ("one", "two")}
        self._dead = dead_url().removesuffix("/v1")
        program = user.bin / "claude"
        program.write_text(_CLAUDE.format(bash=user.bin / "bash", port=self._servers["one"].port))
        program.chmod(0o755)
        (user.project / "notes.txt").write_text("Nothing to hide.\n")
        for name, secret in SECRETS.items():
            (user.project / name).write_text(f"{secret}\n")

    def configure(self, setup):
        first, *chain = setup.rule
        settings = {
            "agents": {
                name: self._agent(name, site) | ({"consent": "ask"} if name in setup.asks else {})
                for name, site in setup.sites.items()
            },
            "primary": setup.primary,
            "escalation_agent": setup.escalation,
            "sticky_escalation": setup.sticky,
            "local_only": setup.local_only,
            "max_cost_usd": setup.max_cost_usd,
            "ask_timeout_s": 0.001 if setup.impatient else None,
            "rules": [{"task": "ruled", "agent": first, "escalation_chain": chain}],
            "router": {"escalate_keywords": ["hard"], "escalate_above_tokens": 9},
            "privacy": {"deny_agents": sorted(setup.denied)},
        }
        self.user.configure(**{key: value for key, value in settings.items() if value is not None})

    def _agent(self, name, site):
        server = self._servers.get(site.address.partition("-")[0])
        origin = server.origin if server else self._dead
        return {
            "kind": "openai",
            "url": f"{origin}/{name}/{site.nature}/{site.address}/v1",
            "model": "fake",
            "context_tokens": 100_000,
            "tool_calls": "native",
        } | ({} if site.nature == "loopback" else {"egress": site.nature})


class _Server(FakeServer):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def respond(self, request):
        self.requests.clear()  # A long run would hold them all.
        _, agent, nature, address, *_ = request.path.split("/")
        forwards = nature == "loopback" and agent in self._world.forwarding
        is_probe = request.method == "GET" and not request.body
        if is_probe and nature in ("local", "loopback"):
            return Response(404, "not found", {"x-litellm-version": "1"} if forwards else {})
        off_machine = forwards or nature in ("cloud", "program")
        arrival = Arrival(
            agent, Site(nature, address), off_machine, request.body.decode(), is_probe
        )
        self._world.on_arrival(arrival)
        return arrival.response.get()


def _completion(kind):
    match kind:
        case "done":
            return chunks(delta("stop", content="Done."), DONE)
        case "outage":
            return error(500, "Down.")
        case "error":
            return error(400, "Refused.")
        case "escalate":
            made = call("escalate", reason="Beyond me.")
        case path:
            made = call("read_file", path=path)
    function = {"name": made.name, "arguments": made.arguments}
    calls = [{"index": 0, "id": "call_0", "function": function}]
    return chunks(delta("tool_calls", tool_calls=calls), DONE)


def _frames(kind):
    """Claude Code calls none of sayso's tools. Whatever its ending, it reports a cost."""
    status = {"outage": 500, "error": 400, "escalate": 429}.get(kind)
    ending = claude.ends(is_error=bool(status), api_error_status=status, total_cost_usd=COST_USD)
    return Response(200, "".join(f"{json.dumps(frame)}\n" for _, frame in ending))
