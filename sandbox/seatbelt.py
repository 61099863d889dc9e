"""A layout as a profile for sandbox-exec, for macOS. It has never been run on a Mac."""

from pathlib import Path
from typing import Final

from .layout import Layout

# What is not listed is denied, and that includes the services that open URLs or hold keys.
# Other sysctls would show other processes' environments, and other terminals are the person's.
# Apple's git and make need dirhelper, and the temporary folder that it hands out.
_CONFINED: Final = """
(deny default)
(allow process-exec process-fork file-read* ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.argmax" "kern.hostname" "kern.maxfilesperproc" "kern.maxproc" "kern.ngroups"
    "kern.secure_kernel" "kern.usrstack64" "kern.version" "sysctl.proc_cputype" "vm.loadavg"))
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl
  (literal "/dev/null" "/dev/zero" "/dev/ptmx") (subpath "/dev/fd"))
(allow file-write-data file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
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
# Names and sizes stay readable, since every path is resolved through its folders.
_CLOSED: Final = """
(deny file-read-data file-read-xattr)
(allow file-read-data (literal "/" "/dev/null" "/dev/zero" "/dev/random" "/dev/urandom" "/dev/ptmx")
  (subpath "/dev/fd") (literal "/dev/dtracehelper"))
"""
_KEYCHAIN: Final = """
(allow mach-lookup (global-name "com.apple.SecurityServer") (global-name "com.apple.securityd.xpc"))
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
    profile += [_CLOSED] if layout.is_closed else []
    profile += [_KEYCHAIN] if layout.uses_keychain else []
    shown = layout.lent | layout.read_only if layout.is_closed else layout.lent
    for port in filter(None, (layout.relay_port, *sorted(layout.ports))):
        profile.append(f'(allow network-outbound (remote ip "localhost:{port}"))')
    rules = [
        *((path, f"allow {_READ} file-write*", "subpath") for path in layout.writable),
        *((path, f"allow {_READ}", "subpath") for path in shown),
        *((path, "deny file-write*", "subpath") for path in layout.read_only),
        *((path, _HIDE, "subpath") for path in (*layout.hidden, *layout.stand_ins)),
        *((path, "deny file-write-unlink", "literal") for path in layout.pinned),
    ]
    # The last rule that matches decides. Paths go in as parameters, so that none is read as code.
    argv = [str(program)]
    for index, (path, action, scope) in enumerate(sorted(rules, key=lambda rule: rule[0])):
        argv += ["-D", f"P{index}={path}"]
        profile.append(f'({action} ({scope} (param "P{index}")))')
    variables = (f"{name}={value}" for name, value in layout.variables.items())
    return [*argv, "-p", "\n".join(profile), "/usr/bin/env", *variables]
