"""A layout as a profile for sandbox-exec, for macOS. It has never been run on a Mac."""

from pathlib import Path
from typing import Final

from .layout import Layout

# What is not listed is denied, and that includes the services that open URLs or hold keys.
# Apple's git and make need dirhelper, and the temporary folder that it hands out.
_CONFINED: Final = """
(deny default)
(allow process-exec process-fork file-read* sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl
  (literal "/dev/null" "/dev/zero" "/dev/ptmx") (regex #"^/dev/ttys[0-9]+$") (subpath "/dev/fd"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.bsd.dirhelper"))
(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/"))
(allow network-bind network-inbound (local ip "localhost:*"))
"""
# A rule for one operation outranks one for a wildcard, whatever their order.
_READ: Final = "file-read* file-read-data file-read-xattr"
# A hidden file can still be listed and measured, or pytest could collect nothing beside a `.env`.
_HIDE: Final = "deny file-read-data file-read-xattr file-write* network*"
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
    if layout.door:
        profile.append(f'(allow network-outbound (remote ip "localhost:{layout.door}"))')
    rules = [
        *((path, f"allow {_READ} file-write*", "subpath") for path in layout.writable),
        *((path, f"allow {_READ}", "subpath") for path in layout.lent),
        *((path, "deny file-write*", "subpath") for path in layout.read_only),
        *((path, _HIDE, "subpath") for path in layout.hidden),
        *((path, "deny file-write-unlink", "literal") for path in layout.pinned),
    ]
    # The last rule that matches decides. Paths go in as parameters, so that none is read as code.
    argv = [str(program)]
    for index, (path, action, scope) in enumerate(sorted(rules, key=lambda rule: rule[0])):
        argv += ["-D", f"P{index}={path}"]
        profile.append(f'({action} ({scope} (param "P{index}")))')
    variables = (f"{name}={value}" for name, value in layout.variables.items())
    return [*argv, "-p", "\n".join(profile), "/usr/bin/env", *variables]
