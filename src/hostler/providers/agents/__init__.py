"""Machines on the user's own hosts: the coordinator's end of every agent's link."""
