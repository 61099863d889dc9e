from ipaddress import ip_network

import pytest

from sayso.core.consent.nearby import is_nearby

NEARBY = """127.0.0.1 0.0.0.0 10.1.2.3 192.168.0.1 169.254.1.1 100.64.0.1 ::1 fe80::1
fd00::1 fec0::1
::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1:: localhost wiki 2130706433 printer.local a.localhost"""


@pytest.mark.parametrize("host", NEARBY.split())
def test_this_machine_and_its_network_are_nearby(host):
    assert is_nearby(host)


@pytest.mark.parametrize("host", ["example.com", "1.2.3.4", "64:ff9b::102:304", "2600::1"])
def test_the_internet_is_not(host):
    assert not is_nearby(host, [ip_network("2601::/64")])


def test_a_public_network_that_the_machine_is_on_is_nearby():
    assert is_nearby("2601::7", [ip_network("10.0.0.0/8"), ip_network("2601::/64")])
