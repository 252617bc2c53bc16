"""The `proxmox` driver: a machine is a clone of a template, on one node of Proxmox VE."""

from hostler.agent.drivers.proxmox.driver import open_driver

__all__ = ["open_driver"]
