"""The `process` driver: a machine is a folder and a session of processes on the host itself."""
