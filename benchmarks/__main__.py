"""Speed and memory, as ratios within one run. `make bench` runs them."""

import os
import socket
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from support.user import User

NAMES = (
    "one_shot",
    "steps",
    "writes",
    "store",
    "race",
    "scaling",
    "relay",
    "live",
    "archive",
    "audit",
    "cores",
    "cache",
    "keys",
)

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {min(unknown)}. They are {', '.join(NAMES)}.")
if any(name.startswith(("eth", "en", "wl")) for _, name in socket.if_nameindex()):
    sys.exit("Third-party programs run only where there is no network. Use `make bench`.")

for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}", flush=True)
    # Beside the checkout, since /tmp may be in memory, where a sync costs nothing.
    with TemporaryDirectory(dir=Path(__file__).parents[1] / ".cache") as folder:
        user = User(Path(folder))
        os.environ.clear()
        os.environ.update(user.env)
        import_module(f"benchmarks.{name}").run(user)
