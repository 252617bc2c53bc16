"""What an operator asks of the coordinator, and is told."""
