import pytest

from sayso.core.check.denials import causes
from sayso.events import Denied

WRITE = Denied("outside", "/srv/log/app.log", "/srv/log")
PORT = Denied("port", "5432")
SOCKET = Denied("socket", "/run/docker.sock")
NETWORK = Denied("network", "a name server")
BUG = "Traceback (most recent call last):\nAssertionError: 2 != 3"


@pytest.mark.parametrize(
    ("denied", "output", "is_the_cause"),
    [
        (WRITE, "OSError: [Errno 30] Read-only file system: '/srv/log/app.log'", True),
        (WRITE, "touch: cannot touch '/srv/log/app.log': Read-only file system", True),
        (WRITE, f"no log: [Errno 30] Read-only file system: '/srv/log/app.log'\n{BUG}", False),
        (WRITE, f"{BUG}\nPytestCacheWarning: Read-only file system: /srv/log/app.log", False),
        (WRITE, BUG, False),
        (PORT, "E   ConnectionRefusedError: [Errno 111] Connection refused\n1 failed", True),
        (PORT, "localhost:5432 - no response", True),
        (PORT, "", True),
        (PORT, BUG, False),
        (
            PORT,
            "E   assert 1 == 5\n--- Captured stdout call ---\noff: refused\n=== 1 failed",
            False,
        ),
        (WRITE, "1c1\n< 2\n---\n> 3", False),
        (SOCKET, "Cannot connect to the Docker daemon at unix:///run/docker.sock.", True),
        (SOCKET, "", False),
        (NETWORK, "npm error getaddrinfo EAI_AGAIN registry.example", True),
        (NETWORK, BUG, False),
    ],
)
def test_a_denial_is_the_cause_only_if_the_failure_speaks_of_it(denied, output, is_the_cause):
    assert causes([denied], output) == ([denied] if is_the_cause else [])
