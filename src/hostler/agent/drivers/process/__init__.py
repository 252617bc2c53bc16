"""The `process` driver: a machine is a folder and a session of processes on the host itself."""

from hostler.agent.drivers.process.driver import open_driver

__all__ = ["open_driver"]
