"""The commands that call a running coordinator's API."""
