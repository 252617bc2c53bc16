"""The rules, as QEMU's filter judges frames by them. Nothing here sends a packet."""

import ipaddress
import json
import socket
import struct

import pytest

from hostler.agent.destinations import parse_destination
from hostler.agent.drivers import firewall
from hostler.agent.drivers.qemu.network import filter_rules
from hostler.agent.drivers.qemu.packet_filter import Filter
from hostler.agent.drivers.qemu.settings import QemuSettings

TCP, UDP, SYN, ACK = 6, 17, 0x02, 0x10
HOST = [ipaddress.ip_interface(each) for each in ("198.51.100.1/24", "2001:db8:1::1/64")]
NEVER = [
    *("169.254.169.254", "169.254.170.2", "fe80::1", "fd00:ec2::254", "100.100.100.200"),
    *("168.63.129.16", "127.0.0.1", "127.9.9.9", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1"),
    *("10.0.2.2", "10.0.2.77", "fec0::2", "198.51.100.1", "2001:db8:1::1"),
    *("255.255.255.255", "224.0.0.251", "ff02::1"),
]
NEARBY = ["10.1.2.3", "172.17.0.2", "192.168.1.1", "100.64.0.1", "fd12::1", "2001:db8:1::99"]


def frame(address, port=80, protocol=TCP, *, fragment=0, options=b"", flags=SYN):
    packed = ipaddress.ip_address(address).packed
    segment = struct.pack("!HH9xB6x", 40000, port, flags)
    if len(packed) == 16:
        return struct.pack("!12xHB5xB17x", 0x86DD, 0x60, protocol) + packed + segment
    first = 0x45 + len(options) // 4
    header = struct.pack("!12xHB5xHxB6x", 0x0800, first, fragment, protocol)
    return header + packed + options + segment


def judge(*allowed, netdev=()):
    own = QemuSettings(netdev_options=netdev)
    return Filter(**json.loads(filter_rules(own, [*map(parse_destination, allowed)], HOST))).passes


@pytest.mark.parametrize("address", NEVER)
def test_no_network_opens_the_host_or_a_link_local_address(address):
    for passes in (judge(), judge("0.0.0.0/0", "::/0")):
        assert not passes(frame(address))
        assert not passes(frame(address, protocol=UDP))


@pytest.mark.parametrize("address", NEARBY)
def test_a_private_address_is_closed_until_it_is_named(address):
    assert not judge()(frame(address))
    assert judge(address)(frame(address))
    assert judge("0.0.0.0/0", "::/0")(frame(address))


def test_the_internet_and_qemus_own_services_are_open():
    passes = judge(netdev=("guestfwd=tcp:10.0.2.101:3128-cmd:true",))
    for each in ("203.0.113.9", "2001:db8:9::9", "64:ff9b::cb00:7109", "10.0.2.100"):
        assert passes(frame(each))
    for each in (("10.0.2.3", 53, UDP), ("255.255.255.255", 67, UDP), ("10.0.2.101", 3128)):
        assert passes(frame(*each))
    for each in (("10.0.2.3", 22), ("10.0.2.2", 67, TCP), ("10.0.2.100", 81), ("10.0.2.2", 53)):
        assert not passes(frame(*each))


def test_the_rules_follow_a_network_of_the_operators():
    passes = judge(netdev=("net=192.0.2.0/24,ipv6=on", "ipv6-net=2001:db8:5::/64"))
    assert passes(frame("192.0.2.3", 53, UDP))
    assert not passes(frame("192.0.2.2"))
    assert not passes(frame("2001:db8:5::2"))


def test_an_odd_frame_does_not_pass_for_one_to_an_open_port():
    passes, to = judge("10.0.2.2:3128"), "10.0.2.2"
    assert passes(frame(to, 3128, options=bytes(40)))
    assert not passes(frame(to, 22, options=struct.pack("!HH", 0, 3128)))
    for fragment in (0x2000, 1):
        assert not passes(frame(to, 3128, fragment=fragment))
        assert passes(frame("203.0.113.9", fragment=fragment))
    whole = frame(to, 3128)
    assert not any(passes(whole[:size]) for size in range(38))
    assert not passes(whole[:12] + b"\x81\x00\x00\x01" + whole[12:])  # a VLAN's tag


def test_a_guest_may_answer_a_forwarded_port_but_not_call_back():
    passes = judge(netdev=("hostfwd=tcp:127.0.0.1:2222-:22",))
    assert passes(frame("10.0.2.2", flags=SYN | ACK))
    assert not passes(frame("10.0.2.2"))
    assert not judge()(frame("10.0.2.2", flags=SYN | ACK))


async def test_a_name_keeps_its_addresses_through_a_failure_and_never_opens_loopback(monkeypatch):
    answers = [["10.1.1.1", "127.0.0.1", "fd12::1"]]

    def resolve(name, *_):
        if not answers:
            raise socket.gaierror("no answer")
        return [(0, 0, 0, "", (each, 0)) for each in answers.pop()]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(firewall, "FRESH_S", 0)
    allowances = firewall.Allowances(["10.8.0.0/16"])
    expected = [*map(parse_destination, ("10.8.0.0/16", "10.1.1.1:3128", "[fd12::1]:3128"))]
    for _ in range(2):
        assert await allowances.resolved(["proxy.corp:3128"]) == expected
