"""The names of hosts, in a URL and in the config, and whether an agent is off the machine."""

import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Final, NamedTuple, Self
from urllib.parse import urlsplit

from ..events import AgentInspected, Policy
from ..patterns import regex

ANY: Final = "*"

_PORTS: Final = {"http": 80, "https": 443}
_HOST: Final = regex(r"[a-z0-9_][a-z0-9_.-]{0,252}|[0-9a-f:.]{2,45}")


class Address(NamedTuple):
    scheme: str
    """"http" or "https", or empty for a tunnel."""
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> Self:
        """The address in a URL. The ValueError quotes none of the URL, which can hold a secret."""
        with suppress(ValueError):
            parts = urlsplit(url)
            host, port = (parts.hostname or "").rstrip("."), parts.port or _PORTS.get(parts.scheme)
            if port and _HOST.fullmatch(host) and parts.scheme in ("", *_PORTS):
                return cls(parts.scheme, host, port)
        raise ValueError("that is not the address of an HTTP server")

    @property
    def with_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        """The host and port, as a Host header gives them."""
        return self.with_port.removesuffix(f":{_PORTS.get(self.scheme, 443)}")

    def __str__(self) -> str:
        """The address as people and the log name it, without port 80 or 443."""
        return re.sub(r":(80|443)$", "", self.with_port)


def host_of(destination: str) -> str:
    return re.sub(r":\d+$", "", destination).strip("[]")


def covers(patterns: Iterable[str], destination: str) -> bool:
    """Whether a pattern matches a host. No port means any, and `*.example.com` all below it."""
    names = (destination, re.sub(r":\d+$", "", destination))
    plain = (re.sub(r":(80|443)$", "", pattern.lower()).replace("[", "[[]") for pattern in patterns)
    return any(fnmatchcase(name, pattern) for pattern in plain for name in names)


def off_machine(policy: Policy, agent: str, found: AgentInspected | None) -> bool:
    return policy.agents[agent].egress == "cloud" or (found is not None and found.forwards)
