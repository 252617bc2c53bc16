"""The command line on hosts that this one is not. Their programs are scripts that do nothing."""

import platform
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from hostler.agent.drivers.qemu import tools
from hostler.agent.drivers.qemu.command import Vm, command_line
from hostler.agent.drivers.qemu.network import mailbox_address
from hostler.agent.drivers.qemu.settings import QemuSettings
from hostler.core.model.errors import Refused

VM = Vm(name="a", cpus=2, memory_mib=512, mailbox_port=4321)


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    """An x86-64 Linux host with KVM, and QEMU below this prefix."""
    (tmp_path / "bin").mkdir()
    for name in ("qemu-system-x86_64", "qemu-system-aarch64", "qemu-img", "xorrisofs"):
        (tmp_path / "bin" / name).write_text("#!/bin/sh\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "share" / "qemu").mkdir(parents=True)
    (tmp_path / "share" / "qemu" / "edk2-aarch64-code.fd").touch()
    (tmp_path / "kvm").touch()
    (tmp_path / "cpuinfo").write_text("flags : fpu vmx sse")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setattr(tools, "_KVM", str(tmp_path / "kvm"))
    monkeypatch.setattr(tools, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(sys, "platform", "linux")
    return tmp_path


def options(**keys):
    own = QemuSettings(**keys)
    words = command_line(tools.find_tools(own), own, VM, 5)
    return dict(pairwise(words)) | {"program": Path(words[0]).name}


def test_kvm_is_used_only_where_it_can_work(prefix):
    assert (options()["-accel"], options()["-cpu"]) == ("kvm", "host")
    (prefix / "kvm").unlink()
    assert "turn on virtualisation" in tools.find_tools(QemuSettings()).slow_because
    (prefix / "kvm").touch()
    (prefix / "cpuinfo").write_text("flags : fpu hypervisor")
    assert "neither VT-x nor AMD-V" in tools.find_tools(QemuSettings()).slow_because
    assert (options()["-accel"], options()["-cpu"]) == ("tcg", "max")


def test_an_arm_mac_uses_its_hypervisor_and_qemus_own_firmware(prefix, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(tools, "run", lambda *command, **_: b"1\n")
    chosen = options()
    assert (chosen["program"], chosen["-accel"]) == ("qemu-system-aarch64", "hvf")
    assert chosen["-bios"] == str(prefix / "share/qemu/edk2-aarch64-code.fd")


def test_another_architecture_is_emulated_and_needs_firmware_or_a_kernel(prefix, monkeypatch):
    monkeypatch.setattr(tools, "_ARM_FIRMWARE", ("share/absent.fd",))
    arm = {"program": "qemu-system-aarch64"}
    with pytest.raises(Refused, match=r"agent\.qemu\.firmware"):
        options(**arm)
    assert options(**arm, firmware=Path("/my, own.fd"))["-bios"] == "/my, own.fd"
    direct = options(**arm, kernel=Path("/k"), append="a=1,2 b")
    assert (direct["-accel"], direct["-kernel"], direct["-append"]) == ("tcg", "/k", "a=1,2 b")
    assert not {"-bios", "-initrd", "-vga"} & direct.keys()


def test_a_qemu_with_no_sandbox_runs_without_and_a_broken_one_is_quoted(prefix):
    assert "-sandbox" in options()
    program = prefix / "bin" / "qemu-system-x86_64"
    program.write_text('#!/bin/sh\ncase "$*" in *-sandbox*) exit 1; esac\n')
    assert "-sandbox" not in options()
    program.write_text("#!/bin/sh\necho cannot load libslirp >&2; exit 127\n")
    with pytest.raises(Refused, match="cannot load libslirp"):
        options()


@pytest.mark.parametrize("name", ["qemu-system-x86_64", "qemu-img", "xorrisofs"])
def test_a_missing_program_is_named(prefix, name):
    (prefix / "bin" / name).unlink()
    with pytest.raises(Refused, match=f"cannot find {name}: install"):
        options()


def test_the_mailbox_is_forwarded_on_whatever_network_is_chosen(prefix, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my, own/python")
    forward = "guestfwd=tcp:10.0.2.100:80-cmd:'/my,, own/python' -SP relay.py 4321"
    assert options()["-netdev"] == f"user,id=net,ipv6=off,{forward}"
    assert options(netdev_options=("restrict=on",))["-netdev"].endswith(f"{forward},restrict=on")
    assert mailbox_address(QemuSettings(netdev_options=("net=10.9.0.0/16",))) == "10.9.0.100:80"
    with pytest.raises(Refused, match="give a /24"):
        mailbox_address(QemuSettings(netdev_options=("net=10.9.0.0/28",)))
