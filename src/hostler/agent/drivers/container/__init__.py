"""The `container` driver: a machine is a container of Docker's or Podman's, on this host."""
