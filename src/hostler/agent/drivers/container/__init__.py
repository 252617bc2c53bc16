"""The `container` driver: a machine is a container of Docker's or Podman's, on this host."""

from hostler.agent.drivers.container.driver import open_driver

__all__ = ["open_driver"]
