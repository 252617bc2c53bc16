"""Where the coordinator keeps its records. Each folder is one `Store`."""
