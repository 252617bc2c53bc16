"""The `tart` driver: a machine is a macOS or Linux VM on a Mac."""

from hostler.agent.drivers.tart.driver import open_driver

__all__ = ["open_driver"]
