"""The agent on one of the user's own hosts: its link, its daemon and its drivers."""
