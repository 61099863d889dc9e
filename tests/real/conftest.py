import socket
from pathlib import Path

import pytest

CACHE = Path(__file__).parents[2] / ".cache"

# Some kernels put these tunnel devices, switched off, in every new network namespace.
IDLE_DEVICES = {
    "tunl0",
    "sit0",
    "gre0",
    "gretap0",
    "erspan0",
    "ip6tnl0",
    "ip6gre0",
    "ip_vti0",
    "ip6_vti0",
}


@pytest.fixture
def program():
    """Find what programs.mk installed. Nothing else on the machine is ever started."""
    if devices := {name for _, name in socket.if_nameindex()} - {"lo", *IDLE_DEVICES}:
        pytest.fail(
            f"Third-party programs run only where there is no network, and {min(devices)} is one. "
            "Run `make test-real`.",
            pytrace=False,
        )

    def find(path):
        if not (CACHE / path).exists():
            pytest.fail(f".cache/{path} is missing. `make test-real` installs it.", pytrace=False)
        return CACHE / path

    return find
