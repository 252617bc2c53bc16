"""The agent at work on its host: its machines, their mailboxes and their runner."""
