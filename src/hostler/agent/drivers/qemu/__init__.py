"""The `qemu` driver: a machine is a VM on a copy-on-write overlay, started by a NoCloud seed."""

from hostler.agent.drivers.qemu.driver import open_driver

__all__ = ["open_driver"]
