"""The ways in which an agent can make a machine."""
