"""The `tart` driver: a machine is a macOS or Linux VM on a Mac."""
