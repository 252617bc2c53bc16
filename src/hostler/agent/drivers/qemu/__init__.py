"""The `qemu` driver: a machine is a VM on a copy-on-write overlay, started by a NoCloud seed."""
