"""Whether a host is on this machine or its network, where a server trusts whoever can reach it."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from typing import Final

_SUFFIXES: Final = (".localhost", ".local", ".internal", ".lan", ".home.arpa")
_NAT64: Final = IPv6Network("64:ff9b::/96")


def is_nearby(host: str, own_networks: Iterable[IPv4Network | IPv6Network] = ()) -> bool:
    """Judge an address, or a name by its form alone. A machine's own network can be public."""
    try:
        address = _unwrapped(ip_address(host))
    except ValueError:
        return "." not in host or host.endswith(_SUFFIXES)
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    return not address.is_global or is_site_local or any(address in each for each in own_networks)


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
