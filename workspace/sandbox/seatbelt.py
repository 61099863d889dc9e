"""A layout as a profile for sandbox-exec, for macOS. It has never been run on a Mac."""

from pathlib import Path
from typing import Final

from .layout import Layout

# What is not listed is denied, and that includes the services that open URLs or hold keys.
_CONFINED: Final = """
(deny default)
(allow process-exec process-fork file-read* sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
"""
_NETWORK: Final = """
(allow system-socket)
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.trustd.agent"))
"""


def command(program: Path, layout: Layout) -> list[str]:
    profile = ["(version 1)", "(allow default)" if layout.hides_only else _CONFINED]
    if layout.network and not layout.hides_only:
        profile.append(_NETWORK)
    rules = [
        *((path, "allow file-read* file-write*", "subpath") for path in layout.writable),
        *((path, "deny file-write*", "subpath") for path in layout.read_only),
        *((path, "deny file-read* file-write* network*", "subpath") for path in layout.hidden),
        *((path, "deny file-write-unlink", "literal") for path in layout.pinned),
    ]
    # The last rule that matches decides. Paths go in as parameters, so that none is read as code.
    argv = [str(program)]
    for index, (path, action, scope) in enumerate(sorted(rules, key=lambda rule: rule[0])):
        argv += ["-D", f"P{index}={path}"]
        profile.append(f'({action} ({scope} (param "P{index}")))')
    variables = (f"{name}={value}" for name, value in layout.variables.items())
    return [*argv, "-p", "\n".join(profile), "/usr/bin/env", *variables]
