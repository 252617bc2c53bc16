"""The `proxmox` driver: a machine is a clone of a template, on one node of Proxmox VE."""
